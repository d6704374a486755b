# The paper's recipe at small size, without its encoder, without its mean teacher, and against ours, at equal steps.
common: small esc10 --window_seconds 2 --number_of_epochs 1 --steps_per_epoch 1800
seeds: [1, 2, 3]
compare: [raw, median, boxes]
systems:
  CRNN alone: crnn
  Paper's recipe: mtda
  No mean teacher: --ema_decay null --consistency_weight 0
  Ours: short_run
  Ensemble of ours: {ensemble: Ours}
  Distilled student:
    train: short_run crnn --window_seconds 4 --distillation_weight 3
    distill_from: Ensemble of ours
    seeds: [1]
