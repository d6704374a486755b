# The baseline, with the encoder's tokens pooled by their true place in time.
base: ../mtda.yaml
adapter: null
fusion: null
