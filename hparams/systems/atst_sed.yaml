# Table I: ATST-SED's selective fine-tuning, applied to BEATs. The first stage is the frozen baseline.
base: late_fusion.yaml
second_stage:
  train_encoder: true
  number_of_epochs: !ref (<number_of_epochs> * 5 + 5) // 6   # 250 after 300
  lr: 0.002
  cnn_lr: 0.0002
  encoder_lr: 0.0002
  layer_decay: 0.5
  schedule: !new:mtda_sb.training.schedules.Schedule
    warmup: 0.04
    decay_from: 0.04
    floor: 0.1
    half_wave: true
  clip_weight: 0.5
  consistency_weight: 70.0
  interpolation_share: 0.5
  interpolation_weight: 17.5
  encoder_augment: !new:mtda_sb.training.augment.FrequencyWarp
  encoder_cache: null
  checkpoint_activations: true
