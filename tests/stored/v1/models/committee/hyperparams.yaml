format_version: 1
classes:
- name: high
  threshold: 0.4
  decoder: {kind: median, seconds: 0.094286}
- name: hum
  threshold: 0.57
  decoder: {kind: median, seconds: 0.142857}
- name: low
  threshold: 0.6
  decoder: {kind: median, seconds: 0.097143}
model: !new:mtda_sb.nnet.model.DualBranchSED
  class_count: 3
  sample_rate: 16000
  window_seconds: 1.0
  frame_seconds: 0.064
  mel_bands: 16
  features: !name:mtda_sb.nnet.features.LogMel {window_hops: 2, scaling: fixed}
  encoder: !name:mtda_sb.nnet.whisper.Whisper {layers: 2, width: 8, heads: 2, bands: 80}
  train_encoder: false
  adapter: null
  cnn: !name:mtda_sb.nnet.cnn.ThinCNN
    width: 8
    keep_bands: 2
    pools:
    - [2, 2]
    - [1, 2]
    - [1, 2]
    - [1, 2]
    - [1, 2]
    max_pool: true
  fusion: null
  meetings: 1
  late_fusion: !name:mtda_sb.nnet.committee.EveryBlock {}
  head: !name:mtda_sb.nnet.committee.Committee
    width: 16
    dropout: 0.2
    first_votes: 2
    member: !name:mtda_sb.nnet.head.BiGRUHead {hidden: 8, layers: 1, dropout: 0.2,
      bias: -2.0}
