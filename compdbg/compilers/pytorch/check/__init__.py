"""Compares compiled code with eager mode, and finds where they part."""
