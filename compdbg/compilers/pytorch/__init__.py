"""torch.compile: the only code that imports torch. This file does not, so that logs open without it."""
