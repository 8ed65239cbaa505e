"""Hooks of PyTorch's TorchScript exporter. They translate compiled operators, which never run here."""

from typing import Any


def register_custom_op_symbolic(symbolic_name: str, symbolic_fn: Any, opset_version: int) -> None:
    """Drop the translation."""


def is_in_onnx_export() -> bool:
    """Return False: export records ordinary calls, so a model needs no other path for it."""
    return False
