"""Show an ONNX model's inputs, constants, unsupported operators and partitions."""

from __future__ import annotations

import argparse

import evenflame as ef
from evenflame._cli.models import add_model_arguments, blaming_the_model, example_inputs
from evenflame._tracing.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--svg", metavar="FILE", help="draw the graph, coloured by what runs each node")
    text = "also compile and run the model once with this back end, which may be evenflame, and report on that"
    parser.add_argument("--backend", metavar="NAME", help=text)


@blaming_the_model()
def run(arguments: argparse.Namespace) -> int:
    from evenflame.onnx import _require_onnx

    _require_onnx()
    from evenflame._compiler.ir.drawing import boxes_of, draw_boxes
    from evenflame.onnx._inspection import Inspection
    from evenflame.onnx._model import unsupported_in
    from evenflame.onnx._reader import read_model

    graph, header = read_model(arguments.model)
    inspection = Inspection(graph, header.opsets)
    print(*map(printable, inspection.lines()), sep="\n")
    if arguments.backend or arguments.size or arguments.inputs:
        fallback = "onnxruntime" if unsupported_in(graph) else None
        model = ef.onnx.load(arguments.model, backend=arguments.backend, fallback=fallback)
        report = ef.compiler.explain(model, **example_inputs(model, arguments))
        print(*map(printable, str(report).split("\n")), sep="\n")
        if arguments.svg:
            draw_boxes([box for graph in report.graphs for box in boxes_of(graph)], arguments.svg)
    elif arguments.svg:
        inspection.draw(arguments.svg)
    return 0
