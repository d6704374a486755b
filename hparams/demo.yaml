# A first run: generates a corpus with two domains and four kinds of label in data/demo, and trains on it.
base: small.yaml
output_folder: results/demo
dataset: demo
number_of_epochs: 5
steps_per_epoch: 100
