"""What plain pickles of tensors call, and helpers that libraries borrow."""

import importlib
import sys
import traceback
from typing import Any, NoReturn

from evenflame.compat._plain_pickles import functions_of

globals().update(functions_of("torch._utils"))


class ExceptionWrapper:
    """The exception that is being handled, in a form that another process can raise."""

    def __init__(self, exc_info: Any = None, where: str = "in background") -> None:
        self.exc_type: Any
        self.exc_type, error, frames = exc_info or sys.exc_info()
        self.exc_msg, self.where = "".join(traceback.format_exception(self.exc_type, error, frames)), where

    def reraise(self) -> NoReturn:
        text = f"Caught {self.exc_type.__name__} {self.where}.\nOriginal {self.exc_msg}"
        try:
            error = self.exc_type(text)
        except TypeError:
            error = RuntimeError(text)
        raise error


def _element_size(dtype: Any) -> int:
    return dtype.itemsize


def _get_available_device_type() -> None:
    """Return None: there is no accelerator."""


def _get_device_module(device_type: str) -> Any:
    return importlib.import_module(f"torch.{device_type}")
