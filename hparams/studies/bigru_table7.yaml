# Chen et al., table VII: the single systems. Combine the runs with `mtda-sb ensemble` for systems 2 to 4.
common: mtda --decoder adaptive_median
seeds: [1, 2, 3]
systems:
  CRNN + BEATs: baseline
  VGGSK + BEATs: vggsk
  FDY-CRNN + BEATs: fdy_crnn
  Strategy 1: beats_strategy1
  Strategy 2, stage 1: beats_frozen
  Strategy 2, stage 2 (system 1): beats_strategy2
