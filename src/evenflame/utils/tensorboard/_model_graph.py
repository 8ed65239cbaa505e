"""A model as a graph of its layers, found by running it once."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Sequence
from typing import Any

from tensorboard.compat.proto.graph_pb2 import GraphDef

from evenflame._core.grad_mode import enable_grad
from evenflame._core.pytree import map_tensors, tensors_in
from evenflame._core.tensor import Tensor
from evenflame.nn import Module


class _Drawing:
    """Nodes are layers. What runs between layers is followed through the autograd graph, and is not drawn."""

    def __init__(self) -> None:
        self.graph = GraphDef(versions={"producer": 22})
        self._makers: dict[object, str] = {}
        self._uses = collections.Counter[str]()

    def add(self, name: str, kind: str, inputs: Any, outputs: Any) -> None:
        self._uses[name] += 1
        name = name if self._uses[name] == 1 else f"{name}_{self._uses[name]}"
        node = self.graph.node.add(name=name, op=kind, input=self._sources(list(tensors_in(inputs))))
        for x in tensors_in(outputs):
            node.attr["_output_shapes"].list.shape.add(dim=[{"size": size} for size in x.shape])
            self._makers[x if x.grad_fn is None else x.grad_fn] = name

    def _sources(self, tensors: Sequence[Tensor]) -> list[str]:
        waiting: list[Any] = [x if x.grad_fn is None else x.grad_fn for x in tensors]
        seen, sources = set(), []
        while waiting:
            if (origin := waiting.pop()) is None or origin in seen:
                continue
            seen.add(origin)
            if origin in self._makers:
                sources.append(self._makers[origin])
            else:
                waiting += [earlier for earlier, _ in getattr(origin, "next_functions", ())]
        return sorted(set(sources))


def model_graph(model: Module, inputs: Any) -> GraphDef:
    drawing = _Drawing()

    def mark(x: Tensor) -> Tensor:
        x = x.detach().requires_grad_().clone() if x.is_floating_point() else x
        drawing.add("input/x", "Input", (), x)
        return x

    def watch(path: str, layer: Module) -> Any:
        name = "/".join([type(model).__name__, *filter(None, path.split("."))])
        return layer.register_forward_hook(
            lambda _, args, result: drawing.add(name, type(layer).__name__, args, result)
        )

    with contextlib.ExitStack() as restore, enable_grad():
        for path, layer in model.named_modules():
            restore.callback(setattr, layer, "training", layer.training)
            if next(layer.children(), None) is None:
                restore.callback(watch(path, layer).remove)
        arguments = map_tensors(mark, inputs if isinstance(inputs, (tuple, list)) else (inputs,))
        drawing.add("output/y", "Output", model.eval()(*arguments), ())
    return drawing.graph
