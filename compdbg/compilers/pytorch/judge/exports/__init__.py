"""Tries a failed `torch.export` again, with other shapes and other code."""
