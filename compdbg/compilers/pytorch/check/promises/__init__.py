"""Tests what the compiler takes on trust: the declarations of custom ops, and the inputs of a package."""
