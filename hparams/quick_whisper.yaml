# quick.yaml's committee on the first three blocks of frozen whisper-base, at 16 kHz. It needs the whisper extra,
# downloads 290 MB, and trains for about ten minutes.
#
#   python train.py hparams/quick_whisper.yaml --corpus my/corpus.yaml
base: [small.yaml, systems/short_run.yaml, systems/whisper.yaml, systems/late_fusion.yaml, systems/committee.yaml]
output_folder: results/quick_whisper

encoder: !name:mtda_sb.nnet.whisper.load_whisper
  source: openai/whisper-base
  layers: !ref <encoder_layers>
encoder_layers: 3             # of 6; a fourth gained nothing on validation
encoder_cache: !ref <output_folder>/encoder_cache   # 1.1 GB per hour of audio; the model does not need it
window_seconds: 5.0
late_fusion_width: 128
gru_width: 48

number_of_epochs: 2
steps_per_epoch: 1200
lr: 0.003
cnn_lr: 0.005
opt_class: !name:mtda_sb.training.muon.Muon
  lr: !ref <lr>
  weight_decay: 0.3
dropout: 0.2
spec_augment: !new:mtda_sb.training.augment.FrequencyWarp {probability: 1.0, least_share: 0.85}
filter_augment: !new:mtda_sb.training.augment.FilterAugment
