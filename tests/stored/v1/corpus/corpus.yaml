aliases: {hum: low}
train:
  strong: {audio: strong, labels: strong.tsv, domain: home, per_batch: 3, name_space: own}
  weak: {audio: weak, labels: weak.tsv, domain: home, per_batch: 1}
  unlabeled: {audio: unlabeled, domain: home, per_batch: 1}
  soft: {audio: soft, labels: soft_labels, domain: park, per_batch: 1, valid_share: 0.3, consistency: false}
valid:
  home: {audio: valid, labels: valid.tsv, domain: home, score_classes: [low, high]}
test:
  home: {audio: test, labels: test.tsv, domain: home, label_column: event_label}
