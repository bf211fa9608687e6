"""The code that runs within a worker."""
