"""The C header of a bundle."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

from evenflame._codegen.targets import Target
from evenflame._compiler.export.bounded import BoundedProgram
from evenflame._compiler.ir.graph import Graph
from evenflame._compiler.runtime.lowering import Lowered
from evenflame._core.types import TensorType

_ARM_HAS_DOT_PRODUCT = "getauxval(AT_HWCAP) & HWCAP_ASIMDDP"
_C_TYPES = {"float32": "float", "float64": "double", "float16": "uint16_t", "bfloat16": "uint16_t", "bool": "uint8_t"}
_C_TYPES |= {"complex64": "float _Complex", "complex128": "double _Complex"}


def filled(template: str, name: str, fields: Mapping[str, Any]) -> str:
    return Template(Path(__file__).with_name(template).read_text()).substitute(fields, name=name, NAME=name.upper())


def resizing_fields(name: str, bounded: BoundedProgram, dims: Sequence[str]) -> dict[str, str]:
    """The parts of the header that a bundle of fixed sizes lacks."""
    ranks = [x.ndim for x in bounded.sides[0].output_types]
    if any([x.ndim for x in side.output_types] != ranks for side in bounded.sides):
        raise NotImplementedError("bundle: an output's number of dimensions depends on the sizes. Narrow the bounds.")
    # A prefix keeps a dim from being one of C's keywords, and the number keeps it from being another dim.
    parameters = {dim: f"size{at}_{re.sub('[^A-Za-z0-9_]', '_', dim)}" for at, dim in enumerate(dims)}
    checks = [
        f'if ({x} < {least} || {x} > {most}) return "{_plain(dim)} must be from {least} to {most}";'
        for dim, x in parameters.items()
        for least, most in [bounded.bounds[dim]]
    ]
    shapes = [(at, rank, 8 * sum(ranks[:at])) for at, rank in enumerate(ranks) if rank]
    copies = [f"memcpy(model->output{at}_shape, model->prepared + {start}, {8 * rank});" for at, rank, start in shapes]
    resize = {
        "dims": "".join(f", int64_t {x}" for x in parameters.values()),
        "values": ", ".join(parameters.get(dim, str(least)) for dim, (least, _) in bounded.bounds.items()),
        "range_checks": "\n    ".join(checks),
        "shapes": "\n    ".join(copies),
    }
    return {
        "fields": "\n    int64_t has_sizes;"
        + "".join(f"\n    int64_t output{at}_shape[{rank}];" for at, rank, _ in shapes),
        "resize": filled("resize.h.template", name, resize),
        "size_check": f'\n    if (!model->has_sizes) return "{name}_resize must set the sizes first";',
    }


def interface_fields(
    name: str, graph: Graph, count: int, outputs: Sequence[TensorType], elements: Sequence[int], offsets: list[int]
) -> dict[str, Any]:
    """The plan takes inputs, state, draws, outputs and constants. `offsets` are those of the state and constants.

    `elements` has the size of each of the graph's inputs and outputs.
    """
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
            f"#define {name.upper()}_{end.upper()}_ELEMENTS {elements[at]}LL /* {_plain(label)}: {_comment(type)} */"
            for at, (end, type, _, label) in zip(places, ends, strict=True)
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


def _comment(type: TensorType) -> str:
    """A formula's `*` and `/` must not meet, and the name of a dim may come from a file."""
    return re.sub(r"[^\w\[\], ()+*/%.-]|\*(?=/)|/(?=\*)", "_", str(type), flags=re.ASCII)


def failure_cases(lowered: Lowered) -> str:
    launches = enumerate(zip(lowered.plan.launches, lowered.launchers, strict=True))
    names = {
        at: getattr(node.primitive, "caller", node.primitive.name) for at, (x, node) in launches if x.error and node
    }
    cases = (f'case {at}: return "{_plain(name)}: an index or another value is invalid";' for at, name in names.items())
    return "\n    ".join([*cases, 'default: return "a kernel failed";'])


def requirement_fields(target: Target) -> dict[str, str]:
    # Every CPU with AVX2 has F16C, which older compilers cannot ask about.
    features = [x for x in (*target.features, target.byte_dot) if x and x != "f16c"]
    if target.architecture == "x86_64":
        supported = " && ".join(f'__builtin_cpu_supports("{x}")' for x in features)
    else:
        supported = _ARM_HAS_DOT_PRODUCT if target.byte_dot else "1"
    name = f"{target.name}+{target.byte_dot}" if target.byte_dot else target.name
    return {"target": name, "architecture": target.architecture, "supported": supported}
