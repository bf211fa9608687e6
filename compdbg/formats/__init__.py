"""The `.compdbg` file, the files that users bring, and what a saved file may hold."""
