# Chen et al., table III: CNNs beside BEATs.
common: mtda --decoder adaptive_median
seeds: [1, 2, 3]
systems:
  CRNN + BEATs: baseline
  VGGSK + BEATs: vggsk
  FDY-CRNN + BEATs: fdy_crnn
