# Table I: ADAPTER.
base: ../mtda.yaml
adapter: !name:mtda_sb.nnet.adapters.AdaptFormer
fusion: null
