"""`evenflame.export.export`."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from evenflame._compiler.export.dims import Dim, declarations
from evenflame._compiler.export.freezing import Freezer
from evenflame._compiler.export.program import ExportedProgram
from evenflame._compiler.export.signature import Range, Signature, Slot, Varying
from evenflame._compiler.export.templates import DynamicShapeError, Prober, Template, sizes_text
from evenflame._compiler.ir.graph import Graph
from evenflame._compiler.jit.compiled import OptimizedModule
from evenflame._core.interpreters import LazyTracer
from evenflame._core.modes import bypassing
from evenflame._core.pytree import TreeSpec, flatten, rebuild, tensor_paths
from evenflame._core.tensor import Tensor
from evenflame.nn.modules.module import Module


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
    """As `export`, where `rewrite` changes the graph that is captured at each size."""
    call = _Call(model, args, kwargs)
    call.choose((), (), dynamic_shapes)
    call.rewrite = rewrite
    return _exported(call)


def _exported(call: _Call) -> ExportedProgram:
    unnamed = [x for declared in call.declared for x in declared.values() if x in (Dim.AUTO, Dim.DYNAMIC)]
    with bypassing(LazyTracer, grad=False):
        for treatment in ("apart", "tied") if unnamed else ():
            with contextlib.suppress(DynamicShapeError):
                return _freeze(call, treatment)
        return _freeze(call, "static" if Dim.AUTO in unnamed else "tied")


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


class _Shapes:
    """The slots and dims of a call. Unnamed dims are "apart", "tied" where their examples agree, or "static"."""

    def __init__(self, call: _Call, treatment: str) -> None:
        self.treatment = treatment
        self.dims: dict[str, Dim] = {}
        self.example: dict[str, int] = {}
        self.optional: set[str] = set()
        self.slots = [self._slot(*x) for x in zip(call.paths, call.tensors, call.declared, strict=True)]

    def _slot(self, path: str, x: Tensor, declared: dict[int, Any]) -> Slot:
        if not all(type(at) is int and -x.ndim <= at < x.ndim for at in declared):
            raise ValueError(f"dynamic_shapes: {path} has {x.ndim} dimensions, but {list(declared)} are declared.")
        by_dimension = {at % x.ndim: dim for at, dim in declared.items()}
        return Slot(
            path,
            x.dtype,
            tuple(self._size(size, by_dimension.get(at), f"{path}_{at}") for at, size in enumerate(x.shape)),
        )

    def _size(self, size: int, dim: Any, place: str) -> int | Varying:
        if dim is None or dim == size or (dim is Dim.AUTO and self.treatment == "static"):
            return size
        if not isinstance(dim, Dim):
            raise ValueError(f"dynamic_shapes: {place} is {size} in the example, but is declared as {dim!r}.")
        if dim in (Dim.AUTO, Dim.DYNAMIC):
            alike = [x for name, x in self.dims.items() if self.example[name] == size and self.treatment != "apart"]
            is_optional = dim is Dim.AUTO
            dim = alike[0] if alike else Dim("".join(x if x.isalnum() else "_" for x in place))
            self.optional.update([dim.name] * is_optional)
        value, rest = divmod(size - dim._shift, dim._scale)
        first = self.dims.setdefault(dim.name, dim)
        if (first.min, first.max) != (dim.min, dim.max):
            raise ValueError(f"dynamic_shapes: two different Dims are named {dim.name}.")
        least, most = _range(dim)
        if rest or self.example.setdefault(dim.name, value) != value or not least <= value <= (most or value):
            raise DynamicShapeError(
                f"export: {place} is {size} in the example, which does not fit {dim!r} with {dim.name} from {least} to "
                f"{most or 'any'}, or disagrees with another use of {dim.name}."
            )
        return Varying(dim.name, dim._scale, dim._shift)


def _range(dim: Dim) -> Range:
    return 1 if dim.min is None else dim.min, dim.max


def _freeze(call: _Call, treatment: str) -> ExportedProgram:
    shapes = _Shapes(call, treatment)
    freezer = Freezer(call.owner, call, shapes.slots, call.named, call.rewrite)
    first = freezer.study(shapes.example)
    prober = Prober(
        lambda sizes: first if sizes == shapes.example else freezer.sample(sizes),
        shapes.example,
        freezer.far,
        freezer.landmarks,
    )
    prober.cover({name: _range(dim) for name, dim in shapes.dims.items()})
    ranges = {name: _allowed(name, prober.templates) for name in shapes.dims}
    for name, dim in shapes.dims.items():
        least, most = ranges[name]
        is_narrowed = dim.min not in (None, least) or dim.max not in (None, most) or (least == most and dim.max is None)
        for reason in _refusals(name, ranges[name], prober) if is_narrowed and name not in shapes.optional else ():
            raise DynamicShapeError(f"export: the model allows {name} only from {least} to {most or 'any'}: {reason}")
    assert freezer.results is not None
    signature = Signature(call.arguments, shapes.slots, ranges)
    return ExportedProgram(
        signature, freezer.results, prober.templates, freezer.constants, freezer.state, shapes.example
    )


def _allowed(dim: str, templates: Sequence[Template]) -> Range:
    leasts, mosts = zip(*(template.box[dim] for template in templates), strict=True)
    return min(leasts), None if None in mosts else max(mosts)


def _refusals(dim: str, allowed: Range, prober: Prober) -> Iterator[str]:
    for _, sizes, error in prober.refusals:
        if not allowed[0] <= sizes[dim] <= (allowed[1] or sizes[dim]):
            yield f"at {sizes_text(sizes)} it raises {type(error).__name__}: {error}"
