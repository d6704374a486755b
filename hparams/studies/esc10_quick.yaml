# quick_whisper.yaml against two CRNNs with a mean teacher. Their steps take at least as long as its own on one core.
# Then student.yaml, with and without it as its teacher.
common: small esc10
seeds: [1, 2]
systems:
  quick_whisper: quick_whisper
  Thin CRNN: >-
    crnn --cnn '!name:mtda_sb.nnet.cnn.ThinCNN {keep_bands: 2}' --gru_width 48
    --number_of_epochs 3 --steps_per_epoch 1850
  Official CRNN:
    train: >-
      crnn --mel_bands 128 --cnn_width 128 --cnn_bands 1 --gru_width 192 --gru_layers 2 --lr 0.001 --window_seconds 2
      --number_of_epochs 1 --steps_per_epoch 2200
    seeds: [1]
  Student: {train: student, distill_from: quick_whisper}
  Student untaught: {train: student, seeds: [1]}
