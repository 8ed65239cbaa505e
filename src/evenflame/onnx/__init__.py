"""Run ONNX models, and write them."""

import importlib.util as _importlib_util

if _importlib_util.find_spec("onnx") is None:
    raise ModuleNotFoundError("evenflame.onnx needs the onnx package: pip install 'evenflame[onnx]'", name="onnx")

from evenflame.onnx import backend
from evenflame.onnx._export.export import ONNXProgram, TrainingMode, export
from evenflame.onnx._graph import ValueInfo
from evenflame.onnx._model import Model, UnsupportedOperatorError, load

__all__ = ["Model", "ONNXProgram", "TrainingMode", "UnsupportedOperatorError", "ValueInfo", "backend", "export", "load"]
