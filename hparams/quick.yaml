# Our best recipe for a CPU: a thin CRNN beside frozen whisper-tiny. It needs the whisper extra, and downloads 150 MB.
#
#   python train.py hparams/quick.yaml --corpus my/corpus.yaml
#
# Put `crnn` after it for a detector without Whisper, which downloads nothing. docs/results.md has the measurements.
base: [small.yaml, systems/short_run.yaml, systems/whisper.yaml, systems/late_fusion.yaml]
output_folder: results/quick

encoder_layers: null
encoder_cache: !ref <output_folder>/encoder_cache   # 280 MB per hour of audio; the model does not need it
late_fusion_width: 128
gru_width: 48
dropout: 0.2
number_of_epochs: 3
steps_per_epoch: 700
