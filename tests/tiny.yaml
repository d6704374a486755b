# An overlay on small.yaml that trains in seconds.
encoder_layers: 2
encoder_width: 16
encoder_heads: 2
mel_bands: 32
cnn_width: 32
fusion_width: 16
late_fusion_width: 32
gru_width: 16
window_seconds: 2.0
number_of_epochs: 1
steps_per_epoch: 2
batch_size: 6
lr: 0.01
decoder: adaptive_median
report: false
noprogressbar: true
device: cpu
