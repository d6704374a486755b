# A head for the CNN and one for each encoder block. Each learns alone, and their logits are averaged.
base: ../mtda.yaml
cnn_votes: 2                  # each block has one
late_fusion: !name:mtda_sb.nnet.committee.EveryBlock
head: !name:mtda_sb.nnet.committee.Committee
  width: !ref <late_fusion_width>
  dropout: !ref <dropout>
  first_votes: !ref <cnn_votes>
  member: !name:mtda_sb.nnet.head.BiGRUHead
    hidden: !ref <gru_width>
    layers: !ref <gru_layers>
    dropout: !ref <dropout>
    bias: !ref <output_bias>
