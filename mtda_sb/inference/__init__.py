"""Trained models in use: model folders, the detector, streaming and export."""
