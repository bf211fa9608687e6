"""Runs the user's program again for a question: as a kept copy, or as the command itself."""
