"""Recipes: HyperPyYAML files laid over each other, and overrides from the command line."""
