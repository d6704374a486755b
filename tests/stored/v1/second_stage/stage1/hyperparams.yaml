seed: 1
output_folder: "second_stage/stage1"
corpus: "corpus/corpus.yaml"
dataset: dcase2024
data_folder: null
sounds_folder: null
allow_incomplete_test: false
beats_checkpoint: null
init_from: null
distill_from: null
trust: false
second_stage: null
sample_rate: 16000
window_seconds: 1.0
frame_seconds: 0.064
encoder_layers: 1
encoder_width: 8
encoder_heads: 2
train_encoder: true
mel_bands: 16
cnn_width: 8
cnn_bands: 2
fusion_width: 8
fusion_heads: 4
meetings: 1
late_fusion_width: 16
gru_width: 8
gru_layers: 1
class_count: 3
number_of_epochs: 1
steps_per_epoch: 20
batch_size: 6
lr: 0.01
cnn_lr: null
adapter_lr: 0.001
encoder_lr: 0.001
layer_decay: 1.0
max_grad_norm: 5.0
opt_class: !name:mtda_sb.training.muon.Muon
  lr: !ref '<lr>'
schedule: !new:mtda_sb.training.schedules.Schedule
  warmup: 0.05
  decay_from: 0.3
clip_weight: 0.2
consistency_weight: 2.0
distillation_weight: 1.0
ema_decay: 0.99
interpolation_share: 0.0
interpolation_weight: 17.5
freeze_batch_norm: false
dropout: 0.1
encoder_dropout: 0.0
time_mask_seconds: !ref '<frame_seconds> * 4'
mixup: !new:mtda_sb.training.augment.Mixup
  probability: 0.5
  alpha: 0.2
time_shift: !new:mtda_sb.training.augment.TimeShift ''
mix_style: !new:mtda_sb.training.augment.MixStyle ''
spec_augment: null
filter_augment: !new:mtda_sb.training.augment.FilterAugment ''
encoder_augment: null
decoder: "none"
skip_test: true
report: false
device: cpu
precision: fp32
micro_batch_size: null
checkpoint_activations: false
num_workers: 0
distributed_backend: null
encoder_cache: null
encoder_cache_gib: 20.0
ckpt_interval_minutes: 15.0
ckpt_interval_steps: 0
nonfinite_patience: 3
noprogressbar: true
track_energy: false
features: !name:mtda_sb.nnet.features.LogMel ''
encoder: null
adapter: null
cnn: !name:mtda_sb.nnet.cnn.BaselineCNN
  width: !ref '<cnn_width>'
  keep_bands: !ref '<cnn_bands>'
  dropout: !ref '<dropout>'
fusion: null
token_pooling: time
late_fusion: !name:mtda_sb.nnet.fusion.LateFusion
  size: !ref '<late_fusion_width>'
  dropout: !ref '<dropout>'
  mask_seconds: !ref '<time_mask_seconds>'
  pooling: !ref '<token_pooling>'
output_bias: -2.0
head: !name:mtda_sb.nnet.head.BiGRUHead
  hidden: !ref '<gru_width>'
  layers: !ref '<gru_layers>'
  dropout: !ref '<dropout>'
  bias: !ref '<output_bias>'
model: !new:mtda_sb.nnet.model.DualBranchSED
  class_count: !ref '<class_count>'
  sample_rate: !ref '<sample_rate>'
  window_seconds: !ref '<window_seconds>'
  frame_seconds: !ref '<frame_seconds>'
  mel_bands: !ref '<mel_bands>'
  features: !ref '<features>'
  encoder: !ref '<encoder>'
  train_encoder: !ref '<train_encoder>'
  adapter: !ref '<adapter>'
  cnn: !ref '<cnn>'
  fusion: !ref '<fusion>'
  meetings: !ref '<meetings>'
  late_fusion: !ref '<late_fusion>'
  head: !ref '<head>'
