"""Tensors, their types and storage, the one dispatch point, and autograd."""
