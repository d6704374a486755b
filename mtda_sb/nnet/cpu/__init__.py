"""Hand-tuned kernels for the CPU. Each is tested against the plain operation."""
