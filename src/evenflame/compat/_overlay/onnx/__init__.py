"""Hooks of PyTorch's TorchScript exporter. They translate compiled operators, which never run here."""

from typing import Any


def register_custom_op_symbolic(symbolic_name: str, symbolic_fn: Any, opset_version: int) -> None:
    """Drop the translation."""
