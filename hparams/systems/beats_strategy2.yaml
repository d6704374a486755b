# Second paper, strategy 2: BEATs and a BiGRU, frozen at first and then unfrozen.
base: beats_frozen.yaml
second_stage:
  train_encoder: true
  lr: !ref <lr> / 10
