"""The `.compdbg` file, and the other forms in which a recording is saved."""
