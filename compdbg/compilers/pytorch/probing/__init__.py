"""Keeps a copy of the user's program while it is recorded, and runs that copy again in a worker."""
