"""torch's guards, names, stacks and messages as data. Nothing here imports torch, so it serves logs too."""
