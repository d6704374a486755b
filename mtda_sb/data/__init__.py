"""Audio, corpora and their checks, splits, training windows and batches."""
