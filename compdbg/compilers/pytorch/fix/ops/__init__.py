"""Cures for a custom op of the user's that breaks what it declares."""
