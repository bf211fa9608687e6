"""Looks for an input on which a program does something else with a patch. It runs in eager mode, in workers."""
