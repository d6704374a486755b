"""From window scores to events. NumPy only."""
