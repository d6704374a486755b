# yamllint disable
batches: 20
end-of-epoch: true
epoch: 1
format_version: 1
frozen_weights: e3b0c44298fc1c149afbf4c8996fb924
loss: 0.6979792885713618
model: student
objective: 0.0
unixtime: 1798877888.5897527
