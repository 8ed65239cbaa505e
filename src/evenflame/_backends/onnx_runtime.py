"""ONNX Runtime as a back end."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from evenflame._backends.interface import Backend, Node, Subgraph
from evenflame._codegen.threads import get_num_threads
from evenflame._compiler.ir import graph as ir
from evenflame._core import dtypes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor

_ONLY_FATAL_ERRORS = 4


def library() -> Any:
    try:
        import onnx  # noqa: F401
        import onnxruntime
    except ImportError as error:
        raise ImportError(f"{error.name} is not installed. Run: pip install onnx onnxruntime") from error
    if onnxruntime.InferenceSession.__module__.startswith("evenflame."):
        raise ImportError("this needs the real ONNX Runtime, which `evenflame run --onnxruntime` hides.")
    return onnxruntime


def _as_array(x: Any) -> Any:
    return [*map(_as_array, x)] if isinstance(x, list) else x.contiguous()._array() if isinstance(x, Tensor) else x


def _as_tensor(x: Any) -> Any:
    if isinstance(x, np.ndarray) and x.dtype.name in dtypes.BY_NAME:
        return ops.from_numpy(x)
    return [*map(_as_tensor, x)] if isinstance(x, list) else x


class Session:
    """An ONNX model as a function of tensors. What is no tensor of ours, such as strings, passes as it is."""

    def __init__(self, model: Any) -> None:
        runtime = library()
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = get_num_threads(), _ONLY_FATAL_ERRORS
        # Each session has threads of its own, which would otherwise keep the cores from whatever runs next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._names = [x.name for x in model.graph.input]
        self._session = self._ask(
            runtime.InferenceSession, model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )

    def __call__(self, *inputs: Any) -> list[Any]:
        feed = dict(zip(self._names, map(_as_array, inputs), strict=True))
        return [_as_tensor(x) for x in self._ask(self._session.run, None, feed)]

    @staticmethod
    def _ask(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except Exception as error:  # Its own exceptions have no other base.
            raise RuntimeError(f"ONNX Runtime: {error}") from error


class OnnxRuntime(Backend):
    name = "onnxruntime"

    def __init__(self) -> None:
        library()

    def supports(self, node: Node) -> bool:
        inner = node._node
        types = [x.type for x in (*inner.values, *inner.results)]
        if not all(type.numel and type.dtype is not dtypes.bfloat16 for type in types):
            return False
        operands = (x.type if isinstance(x, ir.Value) else x for x in inner.operands)
        return _has_kernels(inner.primitive, node._used, *operands)

    def compile(self, subgraph: Subgraph, constants: Mapping[str, Tensor]) -> Callable[..., Sequence[Tensor]]:
        return Session(subgraph.to_onnx())


@functools.lru_cache(maxsize=4096, typed=True)
def _has_kernels(primitive: Any, used: Sequence[int], *operands: Any) -> bool:
    """Which element types each of its operators takes is known only to the library."""
    graph = ir.Graph()
    values = [graph.add_input(x, f"input{at}") if hasattr(x, "dtype") else x for at, x in enumerate(operands)]
    graph.outputs = [x for x in graph.add(primitive, *values) if x.index in used]
    try:
        Session(Subgraph(graph).to_onnx())
    except RuntimeError:
        return False
    return True
