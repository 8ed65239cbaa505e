"""Measures evenflame against OpInfo, the operator database in the installed PyTorch. See `__main__`."""
