"""Maps of whole ranges of sizes."""
