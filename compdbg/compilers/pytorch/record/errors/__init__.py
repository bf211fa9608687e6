"""Reads the facts of a failure from the frames of its error."""
