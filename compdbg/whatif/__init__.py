"""Answers questions about other sizes: from the guards alone, or by compiling in a worker."""
