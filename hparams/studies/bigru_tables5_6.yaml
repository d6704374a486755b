# Chen et al., tables V and VI: PSDS1 and mpAUC, raw and after the adaptive median filter.
common: mtda --decoder adaptive_median
seeds: [1, 2, 3]
systems:
  CRNN + BEATs: baseline
  VGGSK + BEATs: vggsk
  FDY-CRNN + BEATs: fdy_crnn
  Strategy 1: beats_strategy1
  Strategy 2, stage 1: beats_frozen
  Strategy 2, stage 2: beats_strategy2
