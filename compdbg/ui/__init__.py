"""How a recording is shown: as text, as a widget and as a page."""
