"""Metrics, and the decoders and thresholds that are chosen by them."""
