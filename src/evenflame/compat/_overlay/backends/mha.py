"""The switch for PyTorch's second path through its attention layers. Here there is one path."""

_is_enabled = True


def get_fastpath_enabled() -> bool:
    return _is_enabled


def set_fastpath_enabled(value: bool) -> None:
    global _is_enabled
    _is_enabled = value
