# Augmentations of the system that won DCASE 2024 Task 4 (Schmid et al., 2024).
base: ../mtda.yaml
time_shift: !new:mtda_sb.training.augment.TimeShift
mix_style: !new:mtda_sb.training.augment.MixStyle
filter_augment: !new:mtda_sb.training.augment.FilterAugment
