# MTDA-HSED, table III: the adapters' projections.
common: mtda
seeds: [1, 2, 3]
systems:
  2 and 1/2: m3a_ratio_2
  4 and 1/4: m3a_only
