"""How a DataLoader works. Other libraries import `collate` and `worker` from here, as they do in PyTorch."""
