"""Julia: runs a script, checks the code that its generated functions return, and reads logs of internal errors."""
