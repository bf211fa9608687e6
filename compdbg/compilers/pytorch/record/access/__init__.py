"""Reaches torch's functions and settings, and the user's objects, without changing them."""
