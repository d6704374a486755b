"""The mean-teacher Brain, and the steps that turn a recipe into a finished run."""
