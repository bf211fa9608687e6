"""Reads an edit that the user wrote, as the whole text of each file before and after it. Nothing here writes."""
