"""The mean-teacher Brain, and what it calls."""
