# EfficientAT's MobileNet, pretrained on AudioSet and frozen, instead of BEATs.
base: ../mtda.yaml
encoder_checkpoint: release   # a file; release for the authors' mn04_as (4 MB), fetched once; audioset for PretrainedSED's; or null
encoder: !name:mtda_sb.nnet.mobilenet.load_mobilenet
  checkpoint: !ref <encoder_checkpoint>
  taps: [12, 13, 15]          # the blocks whose outputs are used
train_encoder: false
native_sample_rate: !apply:mtda_sb.nnet.mobilenet.native_rate [!ref <encoder_checkpoint>]
sample_rate: !ref <native_sample_rate>
