# Table I: MONA.
base: ../mtda.yaml
adapter: !name:mtda_sb.nnet.adapters.Mona
fusion: null
