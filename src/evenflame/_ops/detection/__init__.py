"""The operators of torchvision's compiled extension. `compat` offers them under `torch.ops.torchvision`."""
