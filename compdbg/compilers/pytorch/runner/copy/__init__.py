"""The copy of the user's program: how it is kept, saved and loaded."""
