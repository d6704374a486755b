# M3A beside the MobileNet's blocks, and DBMF from it to the CNN, in quick.yaml. Only validation is scored.
common: quick --corpus data/nips4b/corpus.yaml --steps_per_epoch 300 --decoder adaptive_median --skip_test
seeds: [1, 2, 3]
systems:
  quick: --adapter null
  + M3A: --adapter !name:mtda_sb.nnet.adapters.M3A
  + DBMF: "--fusion '!name:mtda_sb.nnet.fusion.DBMF {size: 64}' --meetings 3"
