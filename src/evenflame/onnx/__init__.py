"""Run ONNX models, and write them."""

import importlib as _importlib
import importlib.util as _importlib_util
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

if _TYPE_CHECKING:
    from evenflame.onnx import backend, runtime
    from evenflame.onnx._export.export import ONNXProgram, TrainingMode, export
    from evenflame.onnx._graph import ValueInfo
    from evenflame.onnx._model import Model, UnsupportedOperatorError, load
    from evenflame.onnx.runtime import GraphOptimizationLevel, InferenceSession, RunOptions, SessionOptions

__all__ = [
    "GraphOptimizationLevel",
    "InferenceSession",
    "RunOptions",
    "SessionOptions",
    "runtime",
    "Model",
    "ONNXProgram",
    "TrainingMode",
    "UnsupportedOperatorError",
    "ValueInfo",
    "backend",
    "export",
    "load",
]

# These load on first use, since libraries such as torchvision import this package where onnx is not installed.
_DEFINED_IN = {
    **dict.fromkeys(("ONNXProgram", "TrainingMode", "export"), "_export.export"),
    **dict.fromkeys(("Model", "UnsupportedOperatorError", "load"), "_model"),
    **dict.fromkeys(("GraphOptimizationLevel", "InferenceSession", "RunOptions", "SessionOptions"), "runtime"),
    "ValueInfo": "_graph",
    "runtime": "runtime",
    "backend": "backend",
}


def _require_onnx() -> None:
    if _importlib_util.find_spec("onnx") is None:
        raise ModuleNotFoundError("evenflame.onnx needs the onnx package: pip install onnx", name="onnx")


def __getattr__(name: str) -> _Any:
    if name not in _DEFINED_IN:
        raise AttributeError(f"{__name__} has no {name!r}. If PyTorch has, it is not built yet.")
    _require_onnx()
    module = _importlib.import_module(f"{__name__}.{_DEFINED_IN[name]}")
    return module if name == _DEFINED_IN[name] else getattr(module, name)
