"""`%compdbg` and `%%compdbg`."""
