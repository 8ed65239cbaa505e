def set_sharing_strategy(new_strategy: str) -> None:
    """Do nothing: tensors travel between processes as values, so they hold no file descriptors."""
