"""The mtda-sb command."""
