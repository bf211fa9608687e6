"""Sees what a program does with a compiled object between its calls."""
