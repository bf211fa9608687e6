"""The Python interface: recordings, loading and saving, and the list of compilers."""
