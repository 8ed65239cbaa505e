"""ONNX Runtime's Python interface, which `evenflame run --onnxruntime` gives the name `onnxruntime`."""

from evenflame.onnx import _require_onnx

_require_onnx()

# ruff: noqa: E402
from evenflame import random as _random
from evenflame.onnx._graph import ModelMetadata
from evenflame.onnx._runtime import FOLLOWED as _FOLLOWED
from evenflame.onnx._runtime.errors import (
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    NotImplemented,
    RuntimeException,
)
from evenflame.onnx._runtime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from evenflame.onnx._runtime.session import CPU_PROVIDER as _CPU_PROVIDER
from evenflame.onnx._runtime.session import InferenceSession, NodeArg
from evenflame.onnx._runtime.values import IOBinding, OrtValue

__all__ = [
    "EPFail", "ExecutionMode", "ExecutionOrder", "Fail", "GraphOptimizationLevel", "IOBinding", "InferenceSession",
    "InvalidArgument", "InvalidGraph", "InvalidProtobuf", "ModelMetadata", "NoSuchFile", "NodeArg", "NotImplemented",
    "OrtValue", "RunOptions", "RuntimeException", "SessionOptions", "disable_telemetry_events", "get_all_providers",
    "get_available_providers", "get_device", "get_version_string", "preload_dlls", "set_default_logger_severity",
    "set_default_logger_verbosity", "set_seed",
]  # fmt: skip


def get_available_providers() -> list[str]:
    """Return the one provider that there is."""
    return [_CPU_PROVIDER]


get_all_providers = get_available_providers


def get_device() -> str:
    """Return "CPU"."""
    return "CPU"


def get_version_string() -> str:
    """Return the release of ONNX Runtime whose interface this is."""
    return _FOLLOWED


def set_seed(seed: int) -> None:
    """Seed the default generator, from which random operators draw."""
    _random.manual_seed(seed)


def set_default_logger_severity(level: int) -> None:
    """Do nothing, since nothing is logged."""


set_default_logger_verbosity = set_default_logger_severity


def disable_telemetry_events() -> None:
    """Do nothing, since evenflame sends none."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Do nothing, since those libraries serve GPUs."""
