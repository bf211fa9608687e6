"""Holds compdbg against torch's own logs on many stock architectures."""
