# DBMF with a learned bias on the time between query and key.
base: ../mtda.yaml
fusion: !name:mtda_sb.nnet.fusion.DBMF
  size: !ref <fusion_width>
  heads: !ref <fusion_heads>
  time_aware: true
