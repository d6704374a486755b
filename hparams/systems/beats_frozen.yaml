# Second paper: frozen BEATs and a BiGRU, with no CNN. This is stage 1 of strategy 2.
base: late_fusion.yaml
cnn: null
encoder_augment: !new:mtda_sb.training.augment.SpecAugment
