"""Compile an ONNX model into an object file, a C header and a weights file."""

from __future__ import annotations

import argparse
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import evenflame as ef
from evenflame._cli.models import add_model_arguments, blaming_the_model, example_inputs
from evenflame._tracing.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, takes_bounds=True)
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the folder to write to")
    parser.add_argument("--target", help="x86-64, avx512 or aarch64: by default, this CPU")
    parser.add_argument("--name", default="model", help="of the files, and the prefix of the C names (default model)")


@blaming_the_model()
def run(arguments: argparse.Namespace) -> int:
    model = ef.onnx.load(arguments.model)
    inputs = example_inputs(model, arguments)
    dims = _dims({name: size for name, size in dict(arguments.size).items() if isinstance(size, tuple)})
    symbols = {x.name: {at: dims[size] for at, size in enumerate(x.shape or ()) if size in dims} for x in model.inputs}
    try:
        program = ef.export.export(model, (), inputs, dynamic_shapes={name: symbols.get(name) for name in inputs})
    except ef.export.DataDependentError as error:
        where = getattr(error, "__notes__", [""])[0]
        raise ValueError(f"a bundle's shapes and steps cannot follow data, as this model's do. {where}") from error
    bounds: dict[str, Any] = {dim.name: (dim.min, dim.max) for dim in dims.values()}
    ef.compiler.bundle(program, arguments.output, arguments.target, name=arguments.name, sizes=bounds)
    for name, x in inputs.items():
        shape = ", ".join(str(symbols.get(name, {}).get(at, size)) for at, size in enumerate(x.shape))
        print(printable(f"input {name}: {str(x.dtype).rpartition('.')[2]}[{shape}]"))
    if resizable := [name for name in program.range_constraints if len(set(bounds[name])) > 1]:
        print(f"before a run, call {arguments.name}_resize with: {', '.join(resizable)}")
    print(*(f"wrote {Path(arguments.output, arguments.name)}.{suffix}" for suffix in ("h", "o", "weights")), sep="\n")
    return 0


def _dims(bounds: Mapping[str, tuple[int, int]]) -> dict[str, ef.export.Dim]:
    """ONNX allows any text as the name of a size, but it becomes an identifier in C."""
    dims: dict[str, ef.export.Dim] = {}
    for symbol, (least, most) in bounds.items():
        name = re.sub(r"^(?=\d)|\W", "_", symbol, flags=re.ASCII)
        while any(dim.name == name for dim in dims.values()):
            name += "_"
        dims[symbol] = ef.export.Dim(name, min=least, max=most)
    return dims
