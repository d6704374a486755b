# yamllint disable
batches: 14
end-of-epoch: false
format_version: 1
frozen_weights: e3b0c44298fc1c149afbf4c8996fb924
unixtime: 1798877885.6732085
