# Chen et al., table IV: BEATs and a BiGRU.
common: mtda --decoder adaptive_median
seeds: [1, 2, 3]
systems:
  Strategy 1: beats_strategy1
  Strategy 2, stage 1: beats_frozen
  Strategy 2, stage 2: beats_strategy2
