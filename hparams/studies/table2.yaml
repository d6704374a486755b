# MTDA-HSED, table II: the number of adapters.
common: mtda
seeds: [1, 2, 3]
systems:
  1 adapter: m3a_one_adapter
  2 adapters: m3a_only
  3 adapters: m3a_three_adapters
