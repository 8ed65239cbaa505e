"""Not ONNX Runtime: `evenflame run --onnxruntime` puts this first on the path, in its place."""

from typing import NoReturn as _NoReturn

from evenflame.onnx._runtime import FOLLOWED as __version__
from evenflame.onnx.runtime import *

from . import capi


def __getattr__(name: str) -> _NoReturn:
    raise AttributeError(f"evenflame stands in for onnxruntime here, and has no {name!r}.")
