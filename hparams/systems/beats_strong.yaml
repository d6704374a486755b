# A proposal, never trained: M3A and DBMF on PretrainedSED's BEATs, which has learnt AudioSet's event times.
base: ../mtda.yaml
beats_checkpoint: audioset-beats
token_pooling: flat           # it learnt to place events along its tokens as one flat sequence
