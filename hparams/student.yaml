# A faster copy of a finished detector: quick_whisper.yaml on one block of whisper-tiny, taught by its scores.
#
#   python train.py hparams/student.yaml --corpus my/corpus.yaml --distill_from results/quick_whisper/model
base: quick_whisper.yaml
output_folder: results/student

encoder: !name:mtda_sb.nnet.whisper.load_whisper
  source: openai/whisper-tiny
  layers: !ref <encoder_layers>
encoder_layers: 1
cnn_votes: 1

number_of_epochs: 1
steps_per_epoch: 3600
distillation_weight: 10
opt_class: !name:mtda_sb.training.muon.Muon
  lr: !ref <lr>
  weight_decay: 0.1           # the teacher's scores regularise it, so it needs less of this and of dropout
dropout: 0.1
