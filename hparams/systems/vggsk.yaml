# Second paper: VGGSK beside BEATs. The CNN is our reconstruction.
base: late_fusion.yaml
cnn: !name:mtda_sb.nnet.cnn.VGGSK
  width: !ref <cnn_width>
  keep_bands: !ref <cnn_bands>
  dropout: !ref <dropout>
spec_augment: !new:mtda_sb.training.augment.SpecAugment
