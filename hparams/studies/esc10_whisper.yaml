# M3A and DBMF on a frozen pretrained encoder: the first two blocks of whisper-tiny, at equal steps.
common: small esc10 whisper --window_seconds 2 --number_of_epochs 1 --steps_per_epoch 400
seeds: [1, 2]
systems:
  Late fusion: late_fusion
  + M3A: m3a_only
  + DBMF: dbmf_only
  + both: mtda
  + time-aware DBMF: late_fusion time_aware_dbmf
