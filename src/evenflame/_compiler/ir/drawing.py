"""Draw a graph in DOT, which Graphviz lays out. Constants are listed inside the nodes that read them."""

from __future__ import annotations

import importlib.util
import os
import re
from dataclasses import dataclass, field
from html import escape

from evenflame._compiler.ir.fused import WithEpilogue
from evenflame._compiler.ir.graph import Graph, Node, Value
from evenflame._compiler.ir.primitives import Opaque
from evenflame._compiler.ir.text import settings, type_text, value_names
from evenflame._core.files import write_atomically
from evenflame._core.primitive import View
from evenflame._ops.fusion import Elementwise

_CHARACTER, _LINE, _GAP = 7.5, 16, 8
_LONGEST_LINE = 72
END, VIEW, KERNEL, FUSED, FOREIGN = "#e5e7eb", "#ffffff", "#dbeafe", "#dcfce7", "#fde68a"
_NOT_XML = re.compile("[^\x20-\ud7ff\ue000-\ufffd]")


@dataclass(eq=False)
class Box:
    lines: list[str]
    colour: str
    sources: list[Box] = field(default_factory=list)
    hint: str = ""

    def __post_init__(self) -> None:
        self.lines = [x if len(x) <= _LONGEST_LINE else x[: _LONGEST_LINE - 3] + "..." for x in self.lines]


def _colour(node: Node) -> str:
    kinds = {Opaque: FOREIGN, Elementwise: FUSED, WithEpilogue: FUSED, View: VIEW}
    return next((colour for kind, colour in kinds.items() if isinstance(node.primitive, kind)), KERNEL)


def boxes_of(graph: Graph) -> list[Box]:
    names = value_names(graph)
    box_of: dict[Value, Box] = {x: Box([names[x], type_text(x.type)], END) for x in graph.inputs}
    boxes = list(box_of.values())

    def add(lines: list[str], colour: str, operands: list[Value], hint: str = "") -> Box:
        constants = [f"{x.name or 'constant'}: {x.type}" for x in operands if x.is_constant]
        sources = [box_of[x] for x in operands if not x.is_constant]
        boxes.append(Box([lines[0], *constants, *lines[1:]], colour, list(dict.fromkeys(sources)), hint))
        return boxes[-1]

    for node in graph.nodes:
        if not node.is_folded:
            covered = settings(node) if isinstance(node.primitive, Opaque) else []
            lines = [node.primitive.name, *covered, *(f"-> {type_text(x.type)}" for x in node.results[:4])]
            box_of |= dict.fromkeys(node.results, add(lines, _colour(node), node.values, ", ".join(settings(node))))
    for at, x in enumerate(graph.outputs):
        add([f"output{at}"], END, [x])
    for target, x in graph.updates.items():
        add([f"update {names[target]}"], END, [x])
    return boxes


def _quoted(*lines: str) -> str:
    """Graphviz reads both backslash escapes and HTML entities in a label."""
    texts = (_NOT_XML.sub("?", x).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for x in lines)
    return '"' + "\\n".join(texts) + '"'


def as_dot(boxes: list[Box]) -> str:
    numbers = {box: at for at, box in enumerate(boxes)}
    lines = ["digraph model {", 'node [shape=box style="filled,rounded" fontname=Courier fontsize=10]']
    for box, at in numbers.items():
        label, hint = _quoted(*box.lines), _quoted(box.hint or box.lines[0])
        lines.append(f'{at} [label={label} tooltip={hint} fillcolor="{box.colour}"]')
        lines += [f"{numbers[source]} -> {at}" for source in box.sources]
    return "\n".join([*lines, "}\n"])


def _as_column(boxes: list[Box]) -> str:
    """An SVG that needs no layout: one box under another, with arcs on the right."""
    width = _LONGEST_LINE * _CHARACTER
    parts, middles, top = [], {}, _GAP
    for box in boxes:
        height = len(box.lines) * _LINE + _GAP
        middle = middles[box] = top + height / 2
        parts.append(f'<rect x="1" y="{top}" width="{width}" height="{height}" fill="{box.colour}" stroke="gray"/>')
        for at, line in enumerate(box.lines, 1):
            parts.append(f'<text x="{_GAP}" y="{top + at * _LINE}">{escape(_NOT_XML.sub("?", line))}</text>')
        for start in (middles[source] for source in box.sources):
            bend = width + min((middle - start) / 2, width / 2)
            curve = f"M{width} {start}C{bend} {start} {bend} {middle} {width} {middle}"
            parts.append(f'<path d="{curve}" fill="none" stroke="gray"/>')
        top += height + _GAP
    style = f'width="{1.5 * width}" height="{top}" font-family="monospace" font-size="12" style="background:white"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {style}>', *parts, "</svg>\n"])


def draw(graph: Graph, path: str | os.PathLike[str]) -> None:
    draw_boxes(boxes_of(graph), path)


def draw_boxes(boxes: list[Box], path: str | os.PathLike[str]) -> None:
    if os.fspath(path).endswith((".dot", ".gv")):
        picture = as_dot(boxes).encode()
    elif importlib.util.find_spec("pygraphviz") is None:
        picture = _as_column(boxes).encode()
    else:
        import pygraphviz

        picture = pygraphviz.AGraph(string=as_dot(boxes)).draw(format="svg", prog="dot")
    write_atomically(path, [picture])
