# MTDA-HSED, table I: ways to tune the encoder and to fuse the branches.
common: mtda
seeds: [1, 2, 3]
systems:
  Baseline: baseline
  ATST-SED: atst_sed
  MONA: mona
  ADAPTER: adaptformer
  ACT-NET: act_net
  M3A: m3a_only
  DBMF: dbmf_only
  MTDA-HSED: mtda
