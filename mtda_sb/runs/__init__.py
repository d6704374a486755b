"""A run's folder and life: its stages, identity and finishing, and `tune`, `ensemble` and `study`."""
