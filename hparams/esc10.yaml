# Puts any recipe on the benchmark that is mixed from ESC-10 (recipes/esc10).
#
#   python train.py hparams/small.yaml hparams/esc10.yaml
base: mtda.yaml
dataset: esc10
