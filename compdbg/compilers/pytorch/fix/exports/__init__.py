"""Finds the edits and the `dynamic_shapes` with which a failed `torch.export` works."""
