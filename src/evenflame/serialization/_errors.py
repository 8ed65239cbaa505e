"""What a bad file raises."""

import pickle


class CheckpointError(RuntimeError, pickle.UnpicklingError):
    """A file cannot be loaded. PyTorch raises one or the other of the base classes."""

    __module__ = "evenflame.serialization"


def damaged(cause: str) -> CheckpointError:
    return CheckpointError(f"the file is damaged: {cause}.")
