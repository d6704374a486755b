"""Scenes mixed from isolated sounds."""
