"""Follows each call of a compiled function through its frames."""
