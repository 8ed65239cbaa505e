"""An exported program as an object file, a C header and a weights file."""

from __future__ import annotations

import functools
import operator
import os
import re
import struct
import zlib
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from evenflame._codegen.buffers import ALIGNMENT, round_up
from evenflame._codegen.standalone import Needs, Preparation, ranged_object, standalone_object
from evenflame._codegen.targets import AVX2, NEON, TARGETS, WITH_BYTE_DOT, Target, host_target
from evenflame._compiler.export import header
from evenflame._compiler.export.bounded import BoundedProgram, Bounds
from evenflame._compiler.export.program import ExportedProgram
from evenflame._compiler.passes.pipeline import optimized
from evenflame._compiler.runtime.executable import Folder
from evenflame._compiler.runtime.lowering import Lowered
from evenflame._compiler.runtime.schedule import ConstantForm
from evenflame._core.files import write_atomically
from evenflame._core.interpreters import LazyTracer
from evenflame._core.modes import bypassing
from evenflame._core.tensor import Tensor

_TARGETS = {"x86-64": AVX2, "x86_64": AVX2, "aarch64": NEON, "arm64": NEON, **TARGETS}
_TARGETS |= {"avx512-vnni": WITH_BYTE_DOT["avx512"], "aarch64-dotprod": WITH_BYTE_DOT["neon"]}
_WEIGHTS_HEADER = struct.pack("<8sI", b"EFWEIGHT", 1).ljust(ALIGNMENT, b"\0")

_Parts = tuple[bytes, list[Any], dict[str, Any]]
"""The object file, the pieces of the weights file, and the fields of the header."""


def bundle(
    program: ExportedProgram,
    folder: str | os.PathLike[str],
    target: str | None = None,
    *,
    name: str = "model",
    sizes: Mapping[str, int | tuple[int, int]] | None = None,
) -> None:
    """Write `NAME.o`, `NAME.h` and `NAME.weights`, which a C program uses without Python or LLVM.

    `target` is "x86-64" (which means "avx2"), "avx512" or "aarch64", and by default this CPU's. "avx512-vnni" and
    "aarch64-dotprod" add the instructions that speed up int8. `sizes` gives each dynamic size its value, by default the
    example's, or else the least and the most. With such bounds, `NAME_resize` sets the sizes before a run.

    Args:
        program: what `export` returned.
        folder: where the files go. It is made if need be.
        name: NAME, with which the C functions' names start too.

    Example:
        >>> model, x = nn.Sequential(nn.Linear(8, 16), nn.ReLU()).eval(), ef.randn(4, 8)
        >>> ef.compiler.bundle(ef.export.export(model, (x,)), "out", name="net")
        >>> import os
        >>> sorted(os.listdir("out"))
        ['net.h', 'net.o', 'net.weights']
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
    bounds = _checked_bounds(program, sizes or {})
    if all(least == most for least, most in bounds.values()):
        code, pieces, fields = _fixed(program, {dim: least for dim, (least, _) in bounds.items()}, name, chosen)
    else:
        code, pieces, fields = _resizable(BoundedProgram(program, bounds, chosen), name)

    checksum = 1
    for piece in pieces:
        checksum = zlib.adler32(piece, checksum)
    fields |= header.requirement_fields(chosen) | {"weights": sum(map(len, pieces)), "checksum": checksum}
    text = header.filled("bundle.h.template", name, fields)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for suffix, contents in (("weights", pieces), ("o", [code]), ("h", [text.encode()])):
        write_atomically(Path(folder, f"{name}.{suffix}"), contents)


def _checked_bounds(program: ExportedProgram, sizes: Mapping[str, Any]) -> Bounds:
    bounds = {dim: (size, size) for dim, size in program._example.items()}
    for dim, given in sizes.items():
        if dim not in bounds:
            raise ValueError(f"bundle: the program's dynamic sizes are {list(bounds)}, not {dim!r}.")
        ends = tuple(map(operator.index, given if isinstance(given, tuple | list) else (given, given)))
        if len(ends) != 2 or ends[0] > ends[1]:
            raise ValueError(f"bundle: {dim} needs a size, or the least and the most, but got {given!r}.")
        for size in ends:
            if problem := program._signature.range_problem(dim, size):
                raise ValueError(f"bundle: sizes {problem}.")
        bounds[dim] = ends
    return bounds


def _fixed(program: ExportedProgram, sizes: Mapping[str, int], name: str, target: Target) -> _Parts:
    graph = optimized(program._graph_at(sizes))
    output_types = [x.type.new() for x in graph.outputs]
    lowered = Lowered(graph, output_types, target)
    code, needs = standalone_object({f"{name}_execute": lowered.plan}, target)
    with bypassing(LazyTracer, grad=False):
        pieces, offsets = _weights([*(x.data for x in program._state), *map(Folder().tensor, lowered.constants)])
    counts = [x.numel for x in (*(x.type for x in graph.inputs), *output_types)]
    fields = header.interface_fields(name, graph, len(program._signature.slots), output_types, counts, offsets)
    fields |= needs[f"{name}_execute"]._asdict() | {"failures": header.failure_cases(lowered)}
    return code, pieces, fields | dict.fromkeys(("fields", "resize", "size_check"), "")


class _SharedForms:
    """The constants of all sides. Each form is an argument: in the weights file, or packed when that is opened."""

    def __init__(self) -> None:
        self.folder = Folder()
        self.forms: list[ConstantForm] = []
        self._positions: dict[Hashable, int] = {}
        self._identity = functools.cache(self.folder.identity)

    def position_of(self, form: ConstantForm) -> int:
        value, derived, offset = form
        key = self._identity(value), derived and (derived.key, offset + derived.source.offset)
        if key not in self._positions:
            if derived is not None:
                self.position_of(ConstantForm(value, None))
            self._positions[key] = len(self.forms)
            self.forms.append(form)
        return self._positions[key]


def _resizable(bounded: BoundedProgram, name: str) -> _Parts:
    program, first, shared = bounded.program, bounded.sides[0], _SharedForms()
    dims = [dim for dim, (least, most) in bounded.bounds.items() if least < most]
    plans = [side.encoded(list(bounded.bounds), side.schedule.calls(shared.position_of)) for side in bounded.sides]
    first_form, preparations = first.schedule.first_constant, []
    for at, (value, derived, offset) in enumerate(shared.forms, first_form):
        if derived is not None:
            source = first_form + shared.position_of(ConstantForm(value, None))
            preparations.append(Preparation(derived.plan, source, offset + derived.source.offset, at))
    most = Needs(8 * bounded.program_words, bounded.temporaries, bounded.scratch)
    function, count = f"{name}_execute", first_form + len(shared.forms)
    code, needs = ranged_object(function, plans, list(bounded.kernels), preparations, count, most, bounded.target)

    with bypassing(LazyTracer, grad=False):
        stored = [shared.folder.tensor(form.value) for form in shared.forms if form.derived is None]
        pieces, in_file = _weights([*(x.data for x in program._state), *stored])
    # What is prepared follows the weights in memory: first the program for the present sizes, then the packed forms.
    weight_bytes, prepared = sum(map(len, pieces)), needs[function].prepared
    offsets, remaining = in_file[: len(program._state)], iter(in_file[len(program._state) :])
    for form in shared.forms:
        offsets.append(next(remaining) if form.derived is None else weight_bytes + prepared)
        prepared += 0 if form.derived is None else round_up(form.derived.size, ALIGNMENT)

    fields = header.interface_fields(
        name, first.graph, len(program._signature.slots), first.output_types, bounded.most_elements, offsets
    )
    fields |= needs[function]._replace(prepared=prepared)._asdict() | header.resizing_fields(name, bounded, dims)
    fields["counts"] = f"/* Each count is the most at any size. */\n{fields['counts']}"
    return code, pieces, fields | {"failures": 'default: return "an index or another value is invalid";'}


def _weights(tensors: Sequence[Tensor]) -> tuple[list[Any], list[int]]:
    pieces: list[Any] = [_WEIGHTS_HEADER]
    offsets, end = [], len(_WEIGHTS_HEADER)
    for x in tensors:
        size = x._type.extent
        pieces += [x._storage.as_bytes()[x._offset : x._offset + size].data, bytes(-size % ALIGNMENT)]
        offsets.append(end)
        end += round_up(size, ALIGNMENT)
    return pieces, offsets
