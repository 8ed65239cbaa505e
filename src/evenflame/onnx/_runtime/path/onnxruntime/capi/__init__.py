"""The modules from which programs import ONNX Runtime's exceptions and classes."""

from . import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state
