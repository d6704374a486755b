# Whisper's encoder, pretrained and frozen, instead of BEATs. It needs the whisper extra.
base: ../mtda.yaml
encoder: !name:mtda_sb.nnet.whisper.load_whisper
  source: openai/whisper-tiny
  layers: !ref <encoder_layers>
train_encoder: false
