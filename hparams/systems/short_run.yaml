# What learns most in a few thousand steps: a thin CNN on a sharper spectrogram, Muon, and no consistency loss.
base: ../mtda.yaml
features: !name:mtda_sb.nnet.features.LogMel
  window_hops: 2
  scaling: fixed
cnn_bands: 2
cnn: !name:mtda_sb.nnet.cnn.ThinCNN
  width: !ref <cnn_width>
  keep_bands: !ref <cnn_bands>
  pools: [[2, 2], [1, 2], [1, 2], [1, 2], [1, 2]]
  max_pool: true
lr: 0.005
opt_class: !name:mtda_sb.training.muon.Muon
  lr: !ref <lr>
consistency_weight: 0.0       # the teacher is only an average of the student, and unlabelled audio is not used
