# yamllint disable
batches: 60
end-of-epoch: true
epoch: 1
format_version: 1
frozen_weights: e3b0c44298fc1c149afbf4c8996fb924
loss: 0.5964469698497965
model: teacher
objective: 0.5
unixtime: 1798877858.7951944
