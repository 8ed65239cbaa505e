"""PyTorch's two ways to share memory. One mechanism serves both here."""

_strategy = "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    """Return the names that `set_sharing_strategy` takes."""
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    """Return what `set_sharing_strategy` set."""
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """Take either name. Programs choose "file_system" to save descriptors, and here shared tensors pool theirs."""
    global _strategy
    if new_strategy not in get_all_sharing_strategies():
        raise AssertionError(f"the sharing strategy must be file_descriptor or file_system, but got {new_strategy!r}.")
    _strategy = new_strategy
