# Puts any recipe on the parts of DCASE 2024 that `mtda-sb download dcase2024` fetches (recipes/dcase2024_public).
#
#   python train.py hparams/mtda.yaml hparams/dcase2024_public.yaml
base: mtda.yaml
dataset: dcase2024_public
