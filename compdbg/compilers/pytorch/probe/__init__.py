"""One real call at chosen sizes."""
