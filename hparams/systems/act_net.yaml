# Table I: ACT-NET's fusion, at four points.
base: ../mtda.yaml
adapter: null
fusion: !name:mtda_sb.nnet.fusion.ActNet
meetings: 4
