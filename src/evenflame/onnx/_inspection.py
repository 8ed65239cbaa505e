"""Describe and draw a model without running it, even one that we cannot run."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from evenflame._compiler.ir.drawing import END, FOREIGN, FUSED, KERNEL, VIEW, Box, draw_boxes
from evenflame._core.tensor import Tensor
from evenflame.onnx._fallback import Fallback, Group
from evenflame.onnx._graph import Graph, Node, ValueInfo
from evenflame.onnx._model import unsupported_in
from evenflame.onnx._program import Engines, LoneNode, Program
from evenflame.onnx._stages import Stage

_MOST_CONSTANTS_LISTED = 10


class Inspection:
    def __init__(self, graph: Graph, opsets: Mapping[str, int]) -> None:
        self.graph, self.opsets = graph, opsets
        self.program = Program(graph, graph.constants, Engines(fallback=Fallback(opsets)))

    def lines(self) -> Iterator[str]:
        graph, unsupported = self.graph, unsupported_in(self.graph)
        yield "operator sets: " + ", ".join(f"{domain or 'ai.onnx'} {n}" for domain, n in self.opsets.items())
        yield from _section("inputs", [x for x in graph.inputs if x.name not in graph.constants])
        if defaults := [x for x in graph.inputs if x.name in graph.constants]:
            yield from _section("inputs with defaults, constant unless given", defaults)
        yield from _section("outputs", graph.outputs)
        sizes = {name: x.nbytes if isinstance(x, Tensor) else x.ByteSize() for name, x in graph.constants.items()}
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MOST_CONSTANTS_LISTED]
        yield f"constants: {len(sizes)}, in {sum(sizes.values()):,} bytes"
        yield from (f"  {_constant_info(name, graph.constants[name])}" for name in largest)
        yield from [f"  and {len(sizes) - len(largest)} more"] * (len(sizes) > len(largest))
        yield f"operators: {_tally(node.op for node in graph.all_nodes())}"
        yield from _section("unsupported operators", [f"{name} x{count}" for name, count in unsupported.items()])
        yield from _section("partitions", [_describe(step) for step, _ in self.program.steps])

    def draw(self, path: str | os.PathLike[str]) -> None:
        """Shape arithmetic is left out, since no run computes it."""
        constants = self.graph.constants
        box_of = {x.name: Box([str(x)], END) for x in self.graph.inputs if x.name not in constants}
        boxes = list(box_of.values())

        def add(lines: list[str], colour: str, uses: Iterable[str]) -> Box:
            weights = [str(_constant_info(x, constants[x])) for x in uses if getattr(constants.get(x), "ndim", 0) > 1]
            boxes.append(Box([*lines, *weights], colour, list(dict.fromkeys(box_of[x] for x in uses if x in box_of))))
            return boxes[-1]

        for number, (step, _) in enumerate(self.program.steps, 1):
            for node in step.work if isinstance(step, Stage) else [step.node]:
                lines = [_title(node), node.name or node.outputs[0], f"partition {number}"]
                box_of |= dict.fromkeys(node.outputs, add(lines, _colour(node, step), node.uses))
        for x in self.graph.outputs:
            add([str(x)], END, [x.name])
        draw_boxes(boxes, path)


def _section(title: str, items: list[Any]) -> list[str]:
    return [f"{title}: {len(items)}", *(f"  {item}" for item in items)]


def _tally(names: Iterable[str]) -> str:
    return ", ".join(name + f" x{count}" * (count > 1) for name, count in Counter(names).most_common())


def _constant_info(name: str, x: Any) -> ValueInfo:
    return ValueInfo(name, x.dtype, tuple(x.shape)) if isinstance(x, Tensor) else ValueInfo(name, None, tuple(x.dims))


def _title(node: Node) -> str:
    return node.op.removeprefix("evenflame.")


def _colour(node: Node, step: Stage | LoneNode) -> str:
    if isinstance(step, Stage):
        return FUSED if node.op.startswith("evenflame.") else KERNEL
    return FOREIGN if isinstance(node.attributes.get("body"), Group) else VIEW


def _describe(step: Stage | LoneNode) -> str:
    if isinstance(step, Stage):
        return f"evenflame, compiled: {_tally(map(_title, step.work)) or 'shape arithmetic'}"
    if isinstance(group := step.node.attributes.get("body"), Group):
        return f"onnxruntime, as the fallback: {_tally(group.ops)}"
    return f"evenflame, between stages: {step.node.op}"
