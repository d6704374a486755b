format_version: 1
classes:
- name: high
  threshold: 0.2
  decoder: {kind: median, seconds: 0.96}
- name: hum
  threshold: 0.49
  decoder: {kind: median, seconds: 0.142857}
- name: low
  threshold: 0.36
  decoder: {kind: median, seconds: 0.96}
model: !new:mtda_sb.nnet.model.DualBranchSED
  class_count: 3
  sample_rate: 16000
  window_seconds: 1.0
  frame_seconds: 0.064
  mel_bands: 16
  features: !name:mtda_sb.nnet.features.LogMel {}
  encoder: null
  train_encoder: true
  adapter: null
  cnn: !name:mtda_sb.nnet.cnn.BaselineCNN {width: 8, keep_bands: 2, dropout: 0.1}
  fusion: null
  meetings: 1
  late_fusion: !name:mtda_sb.nnet.fusion.LateFusion {size: 16, dropout: 0.1, mask_seconds: 0.256,
    pooling: time}
  head: !name:mtda_sb.nnet.head.BiGRUHead {hidden: 8, layers: 1, dropout: 0.1, bias: -2.0}
