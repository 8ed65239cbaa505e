"""An exported program as an object file, a C header and a weights file."""

from __future__ import annotations

import os
import re
import struct
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

from evenflame._codegen.buffers import ALIGNMENT, round_up
from evenflame._codegen.standalone import standalone_object
from evenflame._codegen.targets import AVX2, NEON, TARGETS, WITH_BYTE_DOT, Target, host_target
from evenflame._compiler.export.program import ExportedProgram
from evenflame._compiler.ir.graph import Graph
from evenflame._compiler.passes.pipeline import optimized
from evenflame._compiler.runtime.executable import Folder
from evenflame._compiler.runtime.lowering import Lowered
from evenflame._core.files import write_atomically
from evenflame._core.interpreters import LazyTracer
from evenflame._core.modes import bypassing
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType

_TARGETS = {"x86-64": AVX2, "x86_64": AVX2, "aarch64": NEON, "arm64": NEON, **TARGETS}
_TARGETS |= {"avx512-vnni": WITH_BYTE_DOT["avx512"], "aarch64-dotprod": WITH_BYTE_DOT["neon"]}
_ARM_HAS_DOT_PRODUCT = "getauxval(AT_HWCAP) & HWCAP_ASIMDDP"
_WEIGHTS_HEADER = struct.pack("<8sI", b"EFWEIGHT", 1).ljust(ALIGNMENT, b"\0")
_C_TYPES = {"float32": "float", "float64": "double", "float16": "uint16_t", "bfloat16": "uint16_t", "bool": "uint8_t"}
_C_TYPES |= {"complex64": "float _Complex", "complex128": "double _Complex"}


def bundle(
    program: ExportedProgram,
    folder: str | os.PathLike[str],
    target: str | None = None,
    *,
    name: str = "model",
    sizes: Mapping[str, int] | None = None,
) -> None:
    """Write `NAME.o`, `NAME.h` and `NAME.weights`, which a C program uses without Python or LLVM.

    `target` is "x86-64" (which means "avx2"), "avx512" or "aarch64", and by default this CPU's. "avx512-vnni" and
    "aarch64-dotprod" add the instructions that speed up int8. A bundle has fixed shapes: `sizes` gives each dynamic
    size, which is by default the example's.
    """
    if not isinstance(program, ExportedProgram):
        raise TypeError(f"bundle: expected a program from evenflame.export, but got {type(program).__name__}.")
    if program._depends_on_data:
        raise NotImplementedError("bundle: the program's sizes or branches depend on data, and a bundle's cannot.")
    if target is not None and target not in _TARGETS:
        raise ValueError(f"bundle: there is no target {target!r}. Choose from: {', '.join(_TARGETS)}.")
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
        raise ValueError(f"bundle: the name must be a C identifier, but got {name!r}.")
    chosen = _TARGETS[target or host_target().name]
    graph = optimized(program._graph_at(_checked_sizes(program, sizes or {})))
    output_types = [x.type.new() for x in graph.outputs]
    lowered = Lowered(graph, output_types, chosen)
    code, needs = standalone_object({f"{name}_execute": lowered.plan}, chosen)
    with bypassing(LazyTracer, grad=False):
        pieces, offsets = _weights([*(x.data for x in program._state), *map(Folder().tensor, lowered.constants)])

    checksum = 1
    for piece in pieces:
        checksum = zlib.adler32(piece, checksum)
    fields = _interface(name, graph, len(program._signature.slots), output_types, offsets)
    header = Template(Path(__file__).with_name("bundle.h.template").read_text()).substitute(
        fields | needs[f"{name}_execute"]._asdict() | _requirements(chosen),
        name=name,
        NAME=name.upper(),
        weights=sum(map(len, pieces)),
        checksum=checksum,
        failures=_failures(lowered),
    )
    Path(folder).mkdir(parents=True, exist_ok=True)
    for suffix, contents in (("weights", pieces), ("o", [code]), ("h", [header.encode()])):
        write_atomically(Path(folder, f"{name}.{suffix}"), contents)


def _checked_sizes(program: ExportedProgram, sizes: Mapping[str, int]) -> dict[str, int]:
    for dim, size in sizes.items():
        if dim not in program._example:
            raise ValueError(f"bundle: the program's dynamic sizes are {list(program._example)}, not {dim!r}.")
        if problem := program._signature.range_problem(dim, size):
            raise ValueError(f"bundle: sizes {problem}.")
    return {**program._example, **sizes}


def _weights(tensors: Sequence[Tensor]) -> tuple[list[Any], list[int]]:
    pieces: list[Any] = [_WEIGHTS_HEADER]
    offsets, end = [], len(_WEIGHTS_HEADER)
    for x in tensors:
        size = x._type.extent
        pieces += [x._storage.as_bytes()[x._offset : x._offset + size].data, bytes(-size % ALIGNMENT)]
        offsets.append(end)
        end += round_up(size, ALIGNMENT)
    return pieces, offsets


def _interface(
    name: str, graph: Graph, count: int, outputs: Sequence[TensorType], offsets: list[int]
) -> dict[str, Any]:
    """The plan takes inputs, state, draws, outputs and constants. `offsets` are those of the state and constants."""
    ends = [(f"input{at}", x.type, x not in graph.updates, x.name) for at, x in enumerate(graph.inputs[:count])]
    ends += [(f"output{at}", type, False, "result") for at, type in enumerate(outputs)]
    states, draws = len(graph.inputs) - count - 2 * graph.draws, len(graph.inputs) - 2 * graph.draws
    places = [*range(count), *range(len(graph.inputs), len(graph.inputs) + len(outputs))]
    steps = [f"arguments[{at}] = (int64_t)(intptr_t){end[0]};" for at, end in zip(places, ends, strict=True)]
    for at in range(draws, len(graph.inputs), 2):
        steps.append(f"arguments[{at}] = model->seed, arguments[{at + 1}] = model->draws++;")
    table = [*[0] * count, *offsets[:states], *[0] * (2 * graph.draws + len(outputs)), *offsets[states:], 0]
    return {
        "counts": "\n".join(
            f"#define {name.upper()}_{end.upper()}_ELEMENTS {type.numel}LL /* {_plain(label)}: {type} */"
            for end, type, _, label in ends
        ),
        "parameters": "".join(
            f", {'const ' * is_read_only}{_c_type(type)} *{end}" for end, type, is_read_only, _ in ends
        ),
        "offsets": ", ".join(map(str, table)),
        "argument_count": len(table),
        "steps": "\n    ".join(steps),
    }


def _c_type(type: TensorType) -> str:
    return _C_TYPES.get(type.dtype._name, f"{type.dtype._name}_t")


def _plain(text: str) -> str:
    """Safe in a C comment or string."""
    return re.sub("[^A-Za-z0-9_.+]", "_", text)


def _failures(lowered: Lowered) -> str:
    launches = enumerate(zip(lowered.plan.launches, lowered.launchers, strict=True))
    names = {
        at: getattr(node.primitive, "caller", node.primitive.name) for at, (x, node) in launches if x.error and node
    }
    cases = (f'case {at}: return "{_plain(name)}: an index or another value is invalid";' for at, name in names.items())
    return "\n    ".join([*cases, 'default: return "a kernel failed";'])


def _requirements(target: Target) -> dict[str, str]:
    # Every CPU with AVX2 has F16C, which older compilers cannot ask about.
    features = [x for x in (*target.features, target.byte_dot) if x and x != "f16c"]
    if target.architecture == "x86_64":
        supported = " && ".join(f'__builtin_cpu_supports("{x}")' for x in features)
    else:
        supported = _ARM_HAS_DOT_PRODUCT if target.byte_dot else "1"
    name = f"{target.name}+{target.byte_dot}" if target.byte_dot else target.name
    return {"target": name, "architecture": target.architecture, "supported": supported}
