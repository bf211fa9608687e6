"""An interactive debugger for torch.compile."""
