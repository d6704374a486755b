format_version: 1
classes:
- name: high
  threshold: 0.31
  decoder: {kind: median, seconds: 0.094286}
- name: hum
  threshold: 0.54
  decoder: {kind: median, seconds: 0.142857}
- name: low
  threshold: 0.43
  decoder: {kind: median, seconds: 0.097143}
model: !new:mtda_sb.nnet.model.DualBranchSED
  class_count: 3
  sample_rate: 16000
  window_seconds: 1.0
  frame_seconds: 0.064
  mel_bands: 16
  features: !name:mtda_sb.nnet.features.LogMel {}
  encoder: !name:mtda_sb.nnet.beats.BEATs {layers: 1, width: 8, heads: 2, ffn_width: null,
    embed_width: 8, patch: 16, position_kernel: 32, position_groups: 1, buckets: 320,
    max_distance: 800, residual_scale: null, dropout: 0.0}
  train_encoder: true
  adapter: !name:mtda_sb.nnet.adapters.Mona {hidden: 4}
  cnn: !name:mtda_sb.nnet.cnn.FDYCNN {width: 8, keep_bands: 2, dropout: 0.1}
  fusion: null
  meetings: 1
  late_fusion: !name:mtda_sb.nnet.fusion.LateFusion {size: 16, dropout: 0.1, mask_seconds: 0.256,
    pooling: flat}
  head: !name:mtda_sb.nnet.head.BiGRUHead {hidden: 8, layers: 1, dropout: 0.1, bias: -2.0}
