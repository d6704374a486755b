# Table I: M3A without DBMF.
base: ../mtda.yaml
fusion: null
