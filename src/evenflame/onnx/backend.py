"""evenflame as an `onnx.backend.base.Backend`, which ONNX's own test suite and tools drive with NumPy arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from evenflame._core.tensor import Tensor
from evenflame.onnx._model import Model, UnsupportedOperatorError, load
from evenflame.onnx._schemas import NEWEST_OPSET

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


def _as_numpy(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_numpy(item) for item in value]
    return value.numpy() if isinstance(value, Tensor) else value


def _from_proto(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs = base.namedtupledict("Outputs", [x.name for x in model.outputs])

    def run(self, inputs: Any) -> tuple[Any, ...]:  # type: ignore[override]
        """Take a list of arrays, a dict of them or one, and return the outputs, by position and by name."""
        if isinstance(inputs, Mapping):
            results = self.model(**{name: _from_proto(x) for name, x in inputs.items()})
        else:
            results = self.model(*map(_from_proto, inputs if isinstance(inputs, (list, tuple)) else [inputs]))
        return self._outputs(*map(_as_numpy, results if len(self.model.outputs) > 1 else [results]))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            return cls.supports_device(device) and cls.prepare(model, device, **options) is not None
        except UnsupportedOperatorError:
            return False

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> BackendRep:
        """`options` are those of `load`. ONNX's test runner also hands over its own tolerances."""
        if not cls.supports_device(device):
            raise NotImplementedError(f"evenflame runs on the CPU, not on {device}.")
        return BackendRep(load(model, **{name: x for name, x in options.items() if name not in ("rtol", "atol")}))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        version = options.pop("opset_version", min(onnx.defs.onnx_opset_version(), NEWEST_OPSET))
        given = inputs if isinstance(inputs, Mapping) else dict(zip(filter(None, node.input), inputs, strict=True))
        ins, outs = ([onnx.ValueInfoProto(name=name) for name in names if name] for names in (given, node.output))
        graph = helper.make_graph([node], node.op_type, ins, outs)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **options).run(given)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
