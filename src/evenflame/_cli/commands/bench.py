"""Time an ONNX model, and print the digest of its outputs."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import evenflame as ef
from evenflame._cli.models import add_model_arguments, blaming_the_model, example_inputs
from evenflame._tracing.terminal import printable

_WARMING_CALLS, _FEWEST_CALLS = 4, 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--threads", type=int, metavar="N", help="by default, all that this process may use")
    parser.add_argument("--seconds", type=float, default=2.0, metavar="S", help="how long to measure (default 2)")
    parser.add_argument("--backend", metavar="NAME", help="hand it the nodes that it supports, such as onednn")
    parser.add_argument("--fallback", choices=["onnxruntime"], help="run there the operators that evenflame lacks")
    parser.add_argument("--profile", action="store_true", help="also print the time of each kernel")


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = call()
    return (time.perf_counter() - started) * 1e3, result


@blaming_the_model()
def run(arguments: argparse.Namespace) -> int:
    if not 0 <= arguments.seconds < ef.inf:
        raise ValueError(f"--seconds must be a length of time, but is {arguments.seconds}.")
    if arguments.threads is not None:
        ef.set_num_threads(arguments.threads)
    load = ef.onnx.load
    loading, model = _timed(lambda: load(arguments.model, backend=arguments.backend, fallback=arguments.fallback))
    inputs = example_inputs(model, arguments)
    print(*(printable(f"input {name}: {x._type}") for name, x in inputs.items()), sep="\n")
    ef.manual_seed(0)
    first, outputs = _timed(lambda: model(**inputs))
    for _ in range(_WARMING_CALLS):
        model(**inputs)
    times, deadline = list[float](), time.perf_counter() + arguments.seconds
    while len(times) < _FEWEST_CALLS or time.perf_counter() < deadline:
        times.append(_timed(lambda: model(**inputs))[0])
    print(f"threads: {ef.get_num_threads()}\nload: {loading:.1f} ms\nfirst call: {first:.1f} ms")
    print(f"median: {statistics.median(times):.3f} ms ({min(times):.3f} to {max(times):.3f}, in {len(times)} calls)")
    for declared, x in zip(model.outputs, outputs if isinstance(outputs, tuple) else [outputs], strict=True):
        if isinstance(x, ef.Tensor):
            print(printable(f"output {declared.name}: {x._type}, digest {ef.digest(x)}"))
    if arguments.profile:
        with ef.compiler.profile() as profile:
            model(**inputs)
        print(profile.table())
    return 0
