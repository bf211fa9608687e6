"""Runs a program with and without a patch, and decides whether the patch is verified. It never writes a patch."""
