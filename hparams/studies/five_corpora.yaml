# quick.yaml with no setting but the corpus. docs/results.md says where each corpus is from.
common: quick
seeds: [1, 2, 3]
systems:
  finch: --corpus data/finch/corpus.yaml
  mouse_usv: --corpus data/mouse_usv/corpus.yaml
  nips4b: --corpus data/nips4b/corpus.yaml
  sprsound: --corpus data/sprsound/corpus.yaml
  esc10: esc10
