# The DCASE 2024 baseline: BEATs as it is, joined to the CRNN by late fusion alone.
base: ../mtda.yaml
adapter: null
fusion: null
token_pooling: flat
