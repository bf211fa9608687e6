"""Makes a failure of an error, and finds the line that is to blame for it."""
