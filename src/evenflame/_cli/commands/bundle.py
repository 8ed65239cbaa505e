"""Compile an ONNX model into an object file, a C header and a weights file, for inputs of fixed shapes."""

from __future__ import annotations

import argparse
from pathlib import Path

import evenflame as ef
from evenflame._cli.models import add_model_arguments, blaming_the_model, example_inputs
from evenflame._tracing.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the folder to write to")
    parser.add_argument("--target", help="x86-64, avx512 or aarch64: by default, this CPU")
    parser.add_argument("--name", default="model", help="of the files, and the prefix of the C names (default model)")


@blaming_the_model()
def run(arguments: argparse.Namespace) -> int:
    model = ef.onnx.load(arguments.model)
    inputs = example_inputs(model, arguments)
    try:
        program = ef.export.export(model, (), inputs)
    except ef.export.DataDependentError as error:
        where = getattr(error, "__notes__", [""])[0]
        raise ValueError(f"a bundle's shapes and steps are fixed, but this model's follow its data. {where}") from error
    ef.compiler.bundle(program, arguments.output, arguments.target, name=arguments.name)
    print(*(printable(f"input {name}: {x._type}") for name, x in inputs.items()), sep="\n")
    print(*(f"wrote {Path(arguments.output, arguments.name)}.{suffix}" for suffix in ("h", "o", "weights")), sep="\n")
    return 0
