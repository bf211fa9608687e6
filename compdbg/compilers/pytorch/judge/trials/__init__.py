"""The two ways to try a patch: on the recorded calls, and on the real program."""
