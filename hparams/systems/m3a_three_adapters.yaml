# Table II: three adapters. We take the third to keep the width.
base: m3a_only.yaml
adapter: !name:mtda_sb.nnet.adapters.M3A
  ratios: [4, 0.25, 1]
  activations: [relu, softmax, relu]
