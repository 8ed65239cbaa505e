"""Draw a graph as SVG, from top to bottom. Constants and what is folded are listed inside the nodes that read them."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from html import escape

from evenflame._compiler.ir.fused import Elementwise, WithEpilogue
from evenflame._compiler.ir.graph import Graph, Node, Value
from evenflame._compiler.ir.primitives import Opaque
from evenflame._compiler.ir.text import settings, type_text, value_names
from evenflame._core.files import write_atomically
from evenflame._core.primitive import View

_CHARACTER, _LINE, _PADDING, _GAP, _LANE = 7.3, 16, 8, 30, 10
_LONGEST_LINE = 72
END, VIEW, KERNEL, FUSED, FOREIGN = "#e5e7eb", "#ffffff", "#dbeafe", "#dcfce7", "#fde68a"
_NOT_XML = re.compile("[^\x20-\ud7ff\ue000-\ufffd]")


@dataclass(eq=False)
class Box:
    lines: list[str]
    colour: str
    sources: list[Box] = field(default_factory=list)
    hint: str = ""
    row: int = 0
    x: float = 0
    y: float = 0

    def __post_init__(self) -> None:
        self.lines = [x if len(x) <= _LONGEST_LINE else x[: _LONGEST_LINE - 3] + "..." for x in self.lines]
        self.width = max(map(len, self.lines)) * _CHARACTER + 2 * _PADDING
        self.height = len(self.lines) * _LINE + _PADDING
        self.row = max((source.row + 1 for source in self.sources), default=0)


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


def _arrange(boxes: list[Box]) -> tuple[float, float]:
    """Centre each row, in the order of what feeds it. Returns the half width and the height."""
    rows: list[list[Box]] = [[] for _ in range(max((box.row + 1 for box in boxes), default=0))]
    for box in boxes:
        rows[box.row].append(box)
    top, half = float(_GAP), 0.0
    for row in rows:
        row.sort(key=lambda box: sum(source.x for source in box.sources) / max(len(box.sources), 1))
        left = -(sum(box.width + _GAP for box in row) - _GAP) / 2
        half = max(half, -left)
        for box in row:
            box.x, box.y, left = left + box.width / 2, top, left + box.width + _GAP
        top += max(box.height for box in row) + _GAP
    return half, top


def _edges(boxes: list[Box], half: float) -> tuple[list[str], int]:
    """Edges that skip rows go round by lanes on the right. Returns the paths and the number of lanes."""
    paths, busy_until = [], list[int]()
    links = [(source, box) for box in boxes for source in box.sources]
    for source, box in sorted(links, key=lambda link: link[0].row):
        start, bottom, above = (
            f"M{source.x:.0f} {source.y + source.height:.0f}",
            source.y + source.height,
            box.y - _GAP / 2,
        )
        if box.row == source.row + 1:
            paths.append(f"{start} C{source.x:.0f} {above:.0f} {box.x:.0f} {above:.0f} {box.x:.0f} {box.y:.0f}")
            continue
        lane = next((at for at, row in enumerate(busy_until) if row < source.row), len(busy_until))
        busy_until[lane : lane + 1] = [box.row - 1]
        below = min((other.y for other in boxes if other.row == source.row + 1), default=bottom) - _GAP * 2 / 3
        side, entry = half + (lane + 1) * _LANE, box.x + box.width / 4
        paths.append(f"{start} V{below:.0f} H{side:.0f} V{above:.0f} H{entry:.0f} V{box.y:.0f}")
    return paths, len(busy_until)


def _text(text: str) -> str:
    return escape(_NOT_XML.sub("?", text))


def draw(graph: Graph, path: str | os.PathLike[str]) -> None:
    draw_boxes(boxes_of(graph), path)


def draw_boxes(boxes: list[Box], path: str | os.PathLike[str]) -> None:
    half, height = _arrange(boxes)
    edges, lanes = _edges(boxes, half)
    left, width = -half - _GAP, 2 * (half + _GAP) + lanes * _LANE
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="{left:.0f} 0 {width:.0f} {height:.0f}" font-family="monospace" font-size="12" text-anchor="middle">',
        '<marker id="tip" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7" orient="auto">'
        '<path d="M0 0L8 4L0 8z" fill="#555"/></marker>',
        f'<rect x="{left:.0f}" width="{width:.0f}" height="{height:.0f}" fill="white"/>',
        *(f'<path d="{edge}" fill="none" stroke="#555" marker-end="url(#tip)"/>' for edge in edges),
    ]
    for box in boxes:
        parts.append(
            f'<g><title>{_text(box.hint)}</title><rect x="{box.x - box.width / 2:.0f}" y="{box.y:.0f}" '
            f'width="{box.width:.0f}" height="{box.height}" rx="5" fill="{box.colour}" stroke="#555"/>'
        )
        for at, line in enumerate(box.lines):
            style = "" if at else ' font-weight="bold"'
            parts.append(f'<text x="{box.x:.0f}" y="{box.y + (at + 1) * _LINE:.0f}"{style}>{_text(line)}</text>')
        parts.append("</g>")
    write_atomically(path, ["\n".join([*parts, "</svg>\n"]).encode()])
