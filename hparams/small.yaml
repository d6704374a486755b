# MTDA-HSED scaled down for a CPU, and trained from scratch, encoder included. Nothing is downloaded.
#
#   python train.py hparams/small.yaml --corpus my/corpus.yaml
base: mtda.yaml
output_folder: results/small

beats_checkpoint: null
train_encoder: true
encoder_layers: 2
encoder_width: 64
encoder_heads: 2
mel_bands: 64
cnn_width: 64
cnn_bands: 4                  # without a pretrained encoder, only these tell one pitch from another
fusion_width: 64
meetings: 1
late_fusion_width: 96
gru_width: 64
gru_layers: 1
window_seconds: 4.0

number_of_epochs: 10
steps_per_epoch: 150
batch_size: 8
micro_batch_size: null
num_workers: 1
lr: 0.003
adapter_lr: 0.001
encoder_lr: 0.001
schedule: !new:mtda_sb.training.schedules.Schedule
  warmup: 0.05
  decay_from: 0.3
output_bias: -2.0

clip_weight: 0.2
ema_decay: 0.99
dropout: 0.1
time_mask_seconds: !ref <frame_seconds> * 4
