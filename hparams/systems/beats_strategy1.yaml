# Second paper, strategy 1: BEATs and a BiGRU, unfrozen from the start.
base: beats_frozen.yaml
train_encoder: true
