"""What a recorded Python runs before its program. This folder goes on `PYTHONPATH`, so it holds nothing else."""
