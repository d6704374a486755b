# Chen et al., table II: their run of the baseline.
common: mtda --decoder adaptive_median
seeds: [1, 2, 3]
systems:
  CRNN + BEATs: baseline
