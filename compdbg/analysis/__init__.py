"""What follows from a run alone: predictions, findings, and the difference between two runs."""
