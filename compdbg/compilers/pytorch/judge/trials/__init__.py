"""The ways to run a program with a patch. Each gives the same `Evidence`, and none decides what that is worth."""
