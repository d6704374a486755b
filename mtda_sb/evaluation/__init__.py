"""Metrics, choices made on validation scores, plots and the report."""
