# MTDA-HSED, table IV: the direction of the fusion.
common: mtda
seeds: [1, 2, 3]
systems:
  BEATs to CNN: dbmf_only
  CNN to BEATs: dbmf_to_encoder
  Both ways: dbmf_both_ways
