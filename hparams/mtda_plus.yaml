# Our full-size recipe: the paper's system, and what we expect to improve it. It has not been trained at full size.
#
#   python train.py hparams/mtda_plus.yaml --data_folder DIR
#
# docs/results.md says which parts rest on our measurements, and which on published ones.
base: [mtda.yaml, systems/augmented.yaml]
output_folder: results/mtda_plus

opt_class: !name:mtda_sb.training.muon.Muon
  lr: !ref <lr>

second_stage:                 # fine-tunes the encoder too
  train_encoder: true
  number_of_epochs: !ref (<number_of_epochs> + 2) // 3
  lr: !ref <lr> / 10
  adapter_lr: !ref <adapter_lr> / 10
  opt_class: !name:torch.optim.Adam
    lr: !ref <lr>
  checkpoint_activations: true
