"""Changes to a PyTorch program that may cure a finding. Only `trial` and `patching` use torch, in workers."""
