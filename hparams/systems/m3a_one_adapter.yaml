# Table II: one adapter, which we take to be the long-term one.
base: m3a_only.yaml
adapter: !name:mtda_sb.nnet.adapters.M3A
  ratios: [4]
  activations: [relu]
