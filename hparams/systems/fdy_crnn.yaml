# Second paper: FDY-CRNN beside BEATs.
base: late_fusion.yaml
cnn: !name:mtda_sb.nnet.cnn.FDYCNN
  width: !ref <cnn_width>
  keep_bands: !ref <cnn_bands>
  dropout: !ref <dropout>
spec_augment: !new:mtda_sb.training.augment.SpecAugment
