# Table IV: from the CNN into BEATs.
base: dbmf_only.yaml
fusion: !name:mtda_sb.nnet.fusion.DBMF
  size: !ref <fusion_width>
  heads: !ref <fusion_heads>
  direction: to_encoder
