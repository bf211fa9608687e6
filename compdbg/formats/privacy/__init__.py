"""Keeps the user's data out of every file. docs/privacy.md states the rules."""
