"""Times a call eagerly and compiled, and lays its time on kernels and lines."""
