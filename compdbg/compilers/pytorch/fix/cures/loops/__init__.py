"""Cures for a loop of Python's, which torch would unroll."""
