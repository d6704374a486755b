# Tables I and IV: DBMF from BEATs to the CNN, without M3A.
base: ../mtda.yaml
adapter: null
