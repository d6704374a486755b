# Our recipe for a CPU, for any sound: a thin CNN and three depths of a frozen AudioSet MobileNet, each with its own head.
#
#   python train.py hparams/quick.yaml --corpus my/corpus.yaml
#
# It downloads 4 MB. With `crnn` after it, it has no encoder and downloads nothing. docs/results.md has the measurements.
base: [small.yaml, systems/short_run.yaml, systems/mobilenet.yaml, systems/late_fusion.yaml, systems/committee.yaml]
output_folder: results/quick

sample_rate: auto
frame_seconds: auto
window_seconds: auto
frames_per_step: auto
window_step: 0.75
late_fusion_width: 128
gru_width: 48
cnn_width: 32
cnn_votes: 0.5
head: !name:mtda_sb.nnet.committee.Committee
  width: !ref <late_fusion_width>
  dropout: 0.4
  channel_dropout: 0.3
  context: 0.5
  first_votes: !ref <cnn_votes>
  member: !name:mtda_sb.nnet.head.BiGRUHead
    hidden: !ref <gru_width>
    layers: !ref <gru_layers>
    dropout: !ref <dropout>
    bias: !ref <output_bias>

number_of_epochs: 1
steps_per_epoch: 600
rare_class_share: 1.0
lr: 0.006
cnn_lr: 0.005
opt_class: !name:mtda_sb.training.muon.Muon
  lr: !ref <lr>
  weight_decay: 0.3
dropout: 0.2
mixup: null
spec_augment: !new:mtda_sb.training.augment.FrequencyWarp {probability: 1.0, least_share: 0.85}
encoder_augment: !new:mtda_sb.training.augment.BandShift {bands: 1.5, level: 0.37}   # 8 dB
filter_augment: !new:mtda_sb.training.augment.FilterAugment
