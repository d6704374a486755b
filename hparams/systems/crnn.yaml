# The CRNN alone, with no encoder.
base: ../mtda.yaml
encoder: null
adapter: null
fusion: null
encoder_cache: null
