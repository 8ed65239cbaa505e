"""`evenflame.export.export`."""

from __future__ import annotations

import contextlib
import inspect
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from evenflame._codegen.symbolic import names_in, text_of
from evenflame._compiler.export.branches import other_sides
from evenflame._compiler.export.dims import Dim, declarations
from evenflame._compiler.export.freezing import Freezer, Side
from evenflame._compiler.export.program import ExportedProgram
from evenflame._compiler.export.shapes import Shapes
from evenflame._compiler.export.signature import Range, Signature, Sizes
from evenflame._compiler.export.templates import DynamicShapeError, Template, sizes_text
from evenflame._compiler.ir.graph import Graph
from evenflame._compiler.jit.compiled import OptimizedModule
from evenflame._compiler.tracing.capture import DataDependentError
from evenflame._core.interpreters import LazyTracer
from evenflame._core.modes import bypassing
from evenflame._core.pytree import TreeSpec, flatten, rebuild, tensor_paths
from evenflame._core.size_algebra import Bounds, Decision, SizeEnvironment
from evenflame._core.tensor import Tensor
from evenflame.nn.modules.module import Module

_MOST_TRACES = 128
_MOST_SIZES_ONE_BY_ONE = 24


class TooManyBranchesError(DynamicShapeError):
    pass


def export(
    mod: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    strict: bool = False,
    constant_inputs: Collection[str] = (),
    weight_inputs: Collection[str] = (),
) -> ExportedProgram:
    """Freeze a module or function, as called with these example arguments, into a program for inference.

    `dynamic_shapes` mirrors the arguments, with `{dimension: Dim}` for each tensor whose sizes may vary. The arguments
    that `constant_inputs` names are frozen at their examples, and no longer passed. The parameters and buffers that
    `weight_inputs` names become arguments, after the others. `strict` changes nothing: there is one way to capture.

    Args:
        args: the example's positional arguments.
        kwargs: its keyword arguments.

    Example:
        >>> model, x = nn.Sequential(nn.Linear(8, 16), nn.ReLU()).eval(), ef.randn(4, 8)
        >>> program = ef.export.export(model, (x,), dynamic_shapes=({0: ef.export.Dim("batch")},))
        >>> program(ef.randn(9, 8)).shape
        torch.Size([9, 16])
    """
    if not isinstance(args, tuple):
        raise TypeError(f"export: args must be a tuple of example arguments, but got {type(args).__name__}.")
    call = _Call(mod._orig_mod if isinstance(mod, OptimizedModule) else mod, args, kwargs or {})
    call.choose(constant_inputs, weight_inputs, dynamic_shapes)
    return _exported(call)


def export_rewritten(
    model: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any,
    rewrite: Callable[[Graph], None],
) -> ExportedProgram:
    """As `export`, where `rewrite` changes each graph that is captured."""
    call = _Call(model, args, kwargs)
    call.choose((), (), dynamic_shapes)
    call.rewrite = rewrite
    return _exported(call)


def _exported(call: _Call) -> ExportedProgram:
    with bypassing(LazyTracer, grad=False):
        declared = call.declared
        # A model seldom branches on its batch, so that is the last `Dim.AUTO` to be fixed.
        for kept in ((0,), ()):
            fewer = [{at: x for at, x in dims.items() if at in kept or not _is_auto(x)} for dims in declared]
            if fewer != declared:
                with contextlib.suppress(TooManyBranchesError, DataDependentError):
                    return _freeze(call, Shapes(call.paths, call.tensors, declared))
                declared = fewer
        return _freeze(call, Shapes(call.paths, call.tensors, declared))


def _is_auto(declared: Any) -> bool:
    return isinstance(declared, Dim) and declared._hint == "AUTO"


class _Call:
    """The example call, by the names of its arguments."""

    def __init__(self, model: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        self.model, self.keywords = model, list(kwargs)
        self.rewrite: Callable[[Graph], None] | None = None
        signature = inspect.signature(model.forward if isinstance(model, Module) else model)
        signature.bind(*args, **kwargs)
        kinds = inspect.Parameter
        names = [
            x.name
            for x in signature.parameters.values()
            if x.kind in (kinds.POSITIONAL_ONLY, kinds.POSITIONAL_OR_KEYWORD)
        ]
        self.positional = [names[at] if at < len(names) else f"args_{at - len(names)}" for at in range(len(args))]
        self.examples = dict(zip(self.positional, args, strict=True)) | dict(kwargs)
        owner = getattr(model, "__self__", model)
        self.owner = owner if isinstance(owner, Module) else Module()
        self.named = dict(self.owner.named_parameters()) | dict(self.owner.named_buffers())

    def choose(self, constant_inputs: Collection[str], weight_inputs: Collection[str], dynamic_shapes: Any) -> None:
        for option, names, known in (
            ("constant_inputs", constant_inputs, self.examples),
            ("weight_inputs", weight_inputs, self.named),
        ):
            if isinstance(names, str) or not set(names) <= known.keys():
                raise ValueError(f"export: {option} must list some of {list(known)}, but got {names!r}.")
        if isinstance(dynamic_shapes, tuple | list) and len(dynamic_shapes) == len(self.examples):
            dynamic_shapes = dict(zip(self.examples, dynamic_shapes, strict=True))
        if (
            not isinstance(dynamic_shapes := dynamic_shapes or {}, dict)
            or not dynamic_shapes.keys() <= self.examples.keys()
        ):
            raise ValueError(
                f"export: dynamic_shapes must have entries for {list(self.examples)}, but got {dynamic_shapes!r}."
            )
        if clash := [name for name in constant_inputs if dynamic_shapes.get(name)]:
            raise ValueError(f"export: {clash[0]} cannot be both constant and dynamic.")
        self.weights = {name: self.named[name] for name in weight_inputs}
        passed = {name: x for name, x in self.examples.items() if name not in constant_inputs} | self.weights
        self.named |= {name: x for name in constant_inputs if isinstance(x := self.examples[name], Tensor)}
        self.tensors: list[Tensor] = []
        self.arguments: dict[str, TreeSpec] = {name: flatten(x, self.tensors) for name, x in passed.items()}
        self.paths = [path for name, x in self.arguments.items() for path in tensor_paths(x, name)]
        self.declared = [
            each for name, x in self.arguments.items() for each in declarations(x, dynamic_shapes.get(name), name)
        ]

    def __call__(self, tensors: Sequence[Tensor]) -> Any:
        remaining = iter(tensors)
        values = self.examples | {name: rebuild(x, remaining) for name, x in self.arguments.items()}
        replacements = {id(x): values[name] for name, x in self.weights.items()}
        for table in (table for module in self.owner.modules() for table in (module._parameters, module._buffers)):
            table.update({name: replacements[id(x)] for name, x in table.items() if id(x) in replacements})
        return self.model(*(values[name] for name in self.positional), **{name: values[name] for name in self.keywords})


def _freeze(call: _Call, shapes: Shapes) -> ExportedProgram:
    freezer = Freezer(call.owner, call, shapes.slots, shapes.declare, call.named, call.rewrite)
    sides = [freezer.side_at(shapes.example)]
    # What is read from data has made-up hints, so then the model may raise on the first side and not on another.
    if (error := sides[0].error) is not None and not sides[0].environment.data_dims:
        raise error

    def trace(sizes: Sizes) -> SizeEnvironment:
        if len(sides) >= _MOST_TRACES:
            conditions = "; ".join(map(str, sides[-1].environment.conditions[-3:]))
            raise (DataDependentError if sides[-1].environment.data_dims else TooManyBranchesError)(
                f"export: the model takes over {_MOST_TRACES} paths, by conditions such as {conditions}. Narrow the "
                "ranges of those sizes, leave them static, or use evenflame.compile."
            )
        sides.append(freezer.side_at(sizes))
        return sides[-1].environment

    def is_explored(environment: SizeEnvironment, decision: Decision) -> bool:
        side = next(x for x in sides if x.environment is environment)
        if decision.is_fix:
            return _is_taken_size_by_size(side, decision, shapes)
        if decision.condition.relation == "==" and decision.origin.is_in_shape_rule:
            # An operator that needs two dims to agree raises on the other side, and a cache has hundreds of those.
            return len(names_in(decision.condition[1:])) < 2
        return not any(decision is declared for declared in environment.decisions[: len(shapes.sums)])

    other_sides(sides[0].environment, trace, is_explored)
    templates = [side.template for side in sides if side.template is not None]
    if error is not None and not any(template.covers(shapes.example) for template in templates):
        raise error
    ranges = {name: _allowed(name, templates) for name in shapes.dims}
    _check_ranges(ranges, shapes, sides)
    assert freezer.results is not None
    slots, ranges, templates = shapes.tied(ranges, templates, [x.environment for x in sides if x.template])
    example = {name: shapes.example[name] for name in ranges}
    signature = Signature(call.arguments, slots, ranges)
    return ExportedProgram(signature, freezer.results, templates, freezer.constants, freezer.state, example)


def _is_taken_size_by_size(side: Side, decision: Decision, shapes: Shapes) -> bool:
    """What to do where the model needed a plain number. A short range gets a trace for each of its values."""
    symbol = decision.condition.left
    names = names_in([symbol])
    if side.error is not None or shapes.optional.issuperset(names):
        return False
    if not decision.ranges.keys() >= set(names):
        raise _needs_plain_data(decision)
    least, most = Bounds(side.environment, decision.ranges, {}).of(symbol)
    counts = [decision.ranges[name][1] - decision.ranges[name][0] + 1 for name in names]
    if math.prod(counts) <= _MOST_SIZES_ONE_BY_ONE or (
        isinstance(symbol, int) and most - least < _MOST_SIZES_ONE_BY_ONE
    ):
        return True
    if not set(names).isdisjoint(side.environment.data_dims):
        raise _needs_plain_data(decision)
    raise DynamicShapeError(
        f"export: {' and '.join(names)} cannot be dynamic, because {decision.origin.line} needs {text_of(symbol)} as "
        "a plain number. The model may loop over that size, or make Python data from it. Narrow its range, leave it "
        "static, or use evenflame.compile."
    )


def _needs_plain_data(decision: Decision) -> DataDependentError:
    return DataDependentError(
        f"{decision.origin.line}: this needs a plain number that depends on the values of the inputs, so it cannot be "
        "frozen into one graph. Use while_loop in place of a loop over it, or use evenflame.compile."
    )


def _allowed(dim: str, templates: Sequence[Template]) -> Range:
    leasts, mosts = zip(*(template.box[dim] for template in templates), strict=True)
    return min(leasts), None if None in mosts else max(mosts)


def _check_ranges(ranges: Mapping[str, Range], shapes: Shapes, sides: Sequence[Side]) -> None:
    """A limit that was declared must be kept. Where none was, the model's own is taken."""
    for name, dim in shapes.dims.items():
        least, most = ranges[name]
        is_narrowed = dim.min not in (None, least) or dim.max not in (None, most) or (least == most and dim.max is None)
        for side in sides if is_narrowed and name not in shapes.optional else ():
            sizes = {name: side.environment.dims[name].hint for name in shapes.dims}
            if side.error is not None and not least <= sizes[name] <= (sizes[name] if most is None else most):
                raise DynamicShapeError(
                    f"export: the model allows {name} only from {least} to {most or 'any'}: at {sizes_text(sizes)} it "
                    f"raises {type(side.error).__name__}: {side.error}"
                )
