# Table III: projections of 2 and 1/2.
base: m3a_only.yaml
adapter: !name:mtda_sb.nnet.adapters.M3A
  ratios: [2, 0.5]
  activations: [relu, softmax]
