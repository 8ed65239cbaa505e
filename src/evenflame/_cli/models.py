"""What the commands for ONNX files share: their arguments, and inputs to run a model on."""

from __future__ import annotations

import argparse
import contextlib
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

import evenflame as ef
from evenflame._tracing.terminal import printable

_FIRST_SIZE, _OTHER_SIZES = 1, 16


def _size(text: str) -> tuple[str, int]:
    name, _, number = text.rpartition("=")
    if not name or not number.isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, but got {text!r}")
    return name, int(number)


def _size_or_bounds(text: str) -> tuple[str, int | tuple[int, int]]:
    name, _, numbers = text.rpartition("=")
    if ":" not in numbers:
        return _size(text)
    least, _, most = numbers.partition(":")
    if not (name and least.isdecimal() and most.isdecimal() and int(least) <= int(most)):
        raise argparse.ArgumentTypeError(f"expected NAME=LEAST:MOST, but got {text!r}")
    return name, (int(least), int(most))


def add_model_arguments(parser: argparse.ArgumentParser, takes_bounds: bool = False) -> None:
    parser.add_argument("model", help="an ONNX file")
    text = f"the size of a symbolic dimension: by default {_FIRST_SIZE} if it comes first, and {_OTHER_SIZES} if not"
    text += ". With NAME=LEAST:MOST it stays dynamic" if takes_bounds else ""
    parse = _size_or_bounds if takes_bounds else _size
    parser.add_argument("--size", type=parse, action="append", default=[], metavar="NAME=N", help=text)
    text = "arrays by input name, from numpy.savez; other inputs get random floats, or ones"
    parser.add_argument("--inputs", metavar="FILE.npz", help=text)


def example_inputs(model: Any, arguments: argparse.Namespace) -> dict[str, ef.Tensor]:
    sizes = {name: size if isinstance(size, int) else _typical_size(*size) for name, size in arguments.size}
    given = _read_arrays(arguments.inputs) if arguments.inputs else {}
    symbols = {size: at for x in model.inputs for at, size in enumerate(x.shape or ()) if not isinstance(size, int)}
    if unknown := [name for name in sizes if name not in symbols]:
        raise ValueError(f"the inputs have no dimension {unknown[0]!r}. They have: {[*filter(None, symbols)]}.")
    generator, made = ef.Generator().manual_seed(0), {}
    for x in model.inputs:
        if x.name in given:
            made[x.name] = given.pop(x.name)
            continue
        if x.dtype is None or x.shape is None:
            raise ValueError(f"the model does not say what the input {x.name!r} is like. Give it with --inputs.")
        shape = [
            size if isinstance(size, int) else sizes.get(size, _OTHER_SIZES if size and symbols[size] else _FIRST_SIZE)
            for size in x.shape
        ]
        is_real = x.dtype.is_floating_point
        made[x.name] = (ef.rand(shape, generator=generator) if is_real else ef.ones(shape)).to(x.dtype)
    return made | given


def _typical_size(least: int, most: int) -> int:
    return min(max(least, _OTHER_SIZES), most)


def _read_arrays(path: str) -> dict[str, ef.Tensor]:
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is missing, or is not a file from numpy.savez.")
    with np.load(path) as arrays:
        return {name: ef.tensor(arrays[name]) for name in arrays}


@contextlib.contextmanager
def blaming_the_model() -> Iterator[None]:
    """Whatever a model's operators raise is a refusal, to be printed with the node that raised it."""
    try:
        yield
    except (
        ArithmeticError,
        LookupError,
        MemoryError,
        RuntimeError,
        TypeError,
        ValueError,
        zipfile.BadZipFile,
    ) as error:
        raise RuntimeError(printable(" ".join([str(error), *getattr(error, "__notes__", ())]))) from error
