# EfficientAT's MobileNet, pretrained on AudioSet and frozen, instead of BEATs.
base: ../mtda.yaml
encoder_checkpoint: release   # a file; release for the authors' mn04_as (4 MB), fetched once; or null for random weights
encoder: !name:mtda_sb.nnet.mobilenet.load_mobilenet
  checkpoint: !ref <encoder_checkpoint>
  taps: [12, 15, 16]          # the blocks whose outputs are used
train_encoder: false
native_sample_rate: 32000
sample_rate: 32000
