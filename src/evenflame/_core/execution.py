"""Plan a call once for its operands' types, so that a repeat is a look-up, an allocation and a builtin call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from evenflame._codegen.buffers import Argument, Number
from evenflame._codegen.forking import cached_property
from evenflame._codegen.plan import Derived, Plan
from evenflame._codegen.program import Program, stopwatch
from evenflame._codegen.symbolic import Symbol
from evenflame._codegen.targets import Target, host_target
from evenflame._codegen.threads import thread_count_listeners
from evenflame._codegen.weak import WeakValues
from evenflame._core import devices, dtypes
from evenflame._core.drafts import Draft, DraftFailedError, families
from evenflame._core.mapped_files import release_pages
from evenflame._core.native import native
from evenflame._core.operators import ops
from evenflame._core.runner_cache import RunnerCache
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor, make_tensor, uninitialised
from evenflame._core.types import CPU, META, NUMBER_TYPES, TensorType

if TYPE_CHECKING:
    from evenflame._core.primitive import Primitive, View

_MOST_UNCOUNTED_OPERANDS = 32
_BYTES_PER_OPERAND = 32
_VIEWS_BEFORE_A_RUNNER = 3
_MOST_VIEWS_MET = 1 << 14

Destination = tuple[TensorType, int | None]
"""An existing tensor to write to: its type, and which operand it is, if any."""


class Runner:
    """A planned call. This one has only shapes, which is all that meta tensors need."""

    def __init__(self, inferred: TensorType | tuple[TensorType, ...]) -> None:
        self.single = inferred if isinstance(inferred, TensorType) else None
        self.output_types = (inferred,) if isinstance(inferred, TensorType) else inferred
        self.overwriting: dict[tuple[Any, ...], Runner | None] = {}
        """The same call into an existing tensor, by its type and which of the operands it is."""
        self.callers: dict[int, object] = {}
        """The equal primitives that have made this call, by their ids, for `shortcuts`."""
        self.batched: dict[tuple[int, tuple[bool, ...]], Callable[..., Any]] = {}
        """The same call under `vmap`, by the number of slices and which operands are mapped."""

    def run(self, operands: Sequence[Any]) -> Any:
        """Return a new tensor, or a tuple of them."""
        if self.single is not None:
            result = uninitialised(self.single)
            self.fill(operands, (result,))
            return result
        results = tuple(map(uninitialised, self.output_types))
        self.fill(operands, results)
        return results

    def fill(self, operands: Sequence[Any], results: Sequence[Tensor]) -> None:
        pass


class KernelRunner(Runner):
    def __init__(
        self, primitive: Primitive, types: Sequence[Any], inferred: Any, destinations: Sequence[Destination] | None
    ) -> None:
        super().__init__(inferred)
        self.recipe = primitive, types, inferred, destinations
        self.draft: Draft | Literal[False] | None = None
        """What runs the first calls, until `program` is worth making. None before the first."""

    @cached_property
    def program(self) -> Program:
        # Late, since a call that ends up writing in place needs only the inferred types.
        program = self.link()
        runners.count_tables(program.table_bytes)
        return program

    def link(self) -> Program:
        return Program(lower_call(host_target(), *self.recipe), len(self.recipe[1]) + len(self.output_types))

    def run(self, operands: Sequence[Any]) -> Any:
        if (type := self.single) is None:
            results = tuple([native.new_tensor(type, type.extent) for type in self.output_types])
            self.fill(operands, results)
            return results
        result = native.new_tensor(type, type.extent)
        self.fill(operands, (result,))
        return result

    def fill(self, operands: Sequence[Any], results: Sequence[Tensor]) -> None:
        try:
            words = native.words((*operands, *results))
        except OverflowError:
            largest = max((x for x in operands if isinstance(x, int)), key=abs)
            raise OverflowError(f"{self.recipe[0].name}: {largest} does not fit in 64 bits.") from None
        if self.draft is not False and self._ran_draft(operands, words):
            return
        program = self.program
        if program.derived:
            kept = derive_all(program, operands)
            words += tuple([address for _, address in kept])
        program.run_on(words)

    def _ran_draft(self, operands: Sequence[Any], words: tuple[Any, ...]) -> bool:
        if (draft := self.draft) is None:
            draft = self.draft = self.recipe[0].draft(*self.recipe[1:]) or families.draft(self.recipe, _lower_into)
        if not draft or stopwatch.report is not None or not draft.take_call():
            self.draft = False
            return False
        if draft.derived:
            kept = derive_all(draft, operands)
            words += tuple([address for _, address in kept])
        try:
            draft.run_on(words)
        except DraftFailedError:
            return False  # Kernels check before they write, so the call can be made again.
        return True


class _Recipe:
    """Stands for the key of a `Derived`, and is quicker to look up."""


_recipes: WeakValues[Hashable, _Recipe] = WeakValues()


def derivation(region: Derived) -> tuple[int, int, _Recipe]:
    """Which operand a region is made from, from how many bytes into it, and how."""
    assert isinstance(region.source.region, Argument)
    recipe = _recipes.get(region.key) or _recipes.setdefault(region.key, _Recipe())
    return region.source.region.position, region.source.offset, recipe


def derive_all(program: Program | Draft, operands: Sequence[Any]) -> list[tuple[object, int]]:
    """The owner and address of each derived region, from its operand's storage if it is still there."""
    kept = []
    for region, maker in program.derived:
        position, skip, recipe = derivation(region)
        tensor = operands[position]
        storage: Storage = tensor._storage
        offset = tensor._offset + skip
        fill = functools.partial(_derive, maker, storage, offset)
        kept.append(storage.derive((recipe, offset), region.size, fill))
    return kept


def _derive(maker: Program, storage: Storage, offset: int, address: int) -> None:
    maker.run(storage.address + offset, address)
    release_pages(storage)


class ViewRunner(Runner):
    def __init__(self, view: Any, source: TensorType, inferred: Any, offsets: Sequence[int] | None) -> None:
        super().__init__(inferred)
        self.view: View = view
        if self.single is not None:
            self.windows = [(offsets[0] * source.dtype.itemsize if offsets else 0, self.single)]
        else:
            skips = [skip * source.dtype.itemsize for skip in offsets or [0] * len(self.output_types)]
            self.windows = list(zip(skips, self.output_types, strict=True))

    def run(self, operands: Sequence[Any]) -> Any:
        if self.single is not None:
            return _window(operands[0], self.windows[0][0], self.single)
        return tuple([_window(operands[0], skip, type) for skip, type in self.windows])


_views_met: dict[tuple[int, int], int] = {}


def is_new_view(view: View, source: TensorType) -> bool:
    """Whether this call has been too rare of late to repay a runner. A wrong answer costs only time."""
    if (count := _views_met.get(key := (id(view), id(source)), 0)) >= _VIEWS_BEFORE_A_RUNNER:
        return False
    if len(_views_met) >= _MOST_VIEWS_MET:
        _views_met.clear()
    _views_met[key] = count + 1
    return True


def unplanned_view(view: View, x: Tensor) -> Any:
    """As `ViewRunner.run`."""
    inferred, offsets, itemsize = view.infer(x._type), view.offsets(x._type), x._type.dtype.itemsize
    if type(inferred) is not tuple:
        return _window(x, offsets[0] * itemsize if offsets else 0, inferred)
    return tuple([_window(x, offsets[at] * itemsize if offsets else 0, part) for at, part in enumerate(inferred)])


def _window(x: Tensor, skip: int, type: TensorType) -> Tensor:
    storage, offset = x._storage, x._offset + skip
    if type.extent and not 0 <= offset <= storage.size - type.extent:
        raise RuntimeError(
            f"a view of shape {list(type.shape)}, strides {list(type.strides)} and byte offset {offset} "
            f"does not fit in a storage of {storage.size} bytes."
        )
    view = make_tensor(storage, offset, type)
    view._counter = x._counter
    return view


def lower_call(
    target: Target,
    primitive: Primitive,
    types: Sequence[TensorType | None],
    inferred: TensorType | tuple[TensorType, ...],
    destinations: Sequence[Destination] | None = None,
) -> Plan:
    """The plan of one call. Its arguments are the operands, and then the outputs."""
    return _lower_into(Plan(target), primitive, types, inferred, destinations)


def _lower_into(plan: Plan, primitive: Primitive, types: Sequence[Any], inferred: Any, destinations: Any) -> Plan:
    operands = [
        None if x is None else Number(Argument(at), x.dtype._scalar) if x.is_number else x.buffer(Argument(at))
        for at, x in enumerate(types)
    ]
    single = isinstance(inferred, TensorType)
    destinations = destinations or [(x, None) for x in ((inferred,) if isinstance(inferred, TensorType) else inferred)]
    outputs = tuple(
        type.buffer(Argument(at)) if operand is None else operands[operand]
        for at, (type, operand) in enumerate(destinations, len(types))
    )
    if any(type.numel for type, _ in destinations):
        lower(plan, primitive, operands, outputs[0] if single else outputs)
    return plan


lowering_listeners: list[Callable[[Primitive, Sequence[Any], Any, dict[str, Any]], None]] = []
"""Told of every call that is planned, eagerly or in a graph."""


def lower(plan: Plan, primitive: Primitive, operands: Sequence[Any], out: Any, **hints: Any) -> None:
    primitive.lower(plan, *operands, out=out, **hints)
    for listener in lowering_listeners:
        listener(primitive, operands, out, hints)


runners = RunnerCache()
dtypes.default_dtype_listeners.append(runners.clear)
devices.default_device_listeners.append(runners.decompositions.clear)
thread_count_listeners.append(runners.clear)


def runner_for(signature: tuple[Any, ...], destinations: tuple[Destination, ...] | None = None) -> Runner:
    """Plan a primitive for its operands' types, which is what `signature` holds, and remember that."""
    key = signature if destinations is None else (*signature, destinations)
    if (runner := runners.get(key)) is None:
        types = [x if isinstance(x, TensorType) else NUMBER_TYPES.get(x) for x in signature[1:]]
        runner = plan_runner(signature[0], types, destinations)
        runners.add(key, runner)
        if len(key) > _MOST_UNCOUNTED_OPERANDS:
            runners.count_tables(_BYTES_PER_OPERAND * len(key))
    return runner


def plan_runner(primitive: Primitive, types: Sequence[Any], destinations: Sequence[Destination] | None) -> Runner:
    place = CPU
    for x in types if destinations is None else (*types, *(type for type, _ in destinations)):
        if x is not None and x.place.priority > place.priority:
            place = x.place
    if place is not CPU and place is not META:
        return place.runner(primitive, types, destinations)
    if place is META and any(type.place is CPU for type, _ in destinations or ()):
        raise NotImplementedError(f"{primitive.name}: cannot write to a CPU tensor from a meta one, which has no data.")

    inferred = primitive.infer(*types)
    single = isinstance(inferred, TensorType)
    outputs = (inferred,) if single else inferred
    if place is META or not single or inferred.is_number:
        outputs = tuple([x.changed(place=place if x.place is CPU else None) for x in outputs])
        inferred = outputs[0] if single else outputs
    if (offsets := getattr(primitive, "offsets", None)) is not None:
        return ViewRunner(primitive, types[0], inferred, offsets(types[0]))
    if outputs[0].place is META:
        return Runner(inferred)
    if outputs[0].place is not CPU:
        return outputs[0].place.runner(primitive, types, destinations)
    if CPU.delegate is not None and destinations is None and (runner := CPU.delegate.offer(primitive, types, inferred)):
        return runner
    return KernelRunner(primitive, types, inferred, destinations)


class SymbolStorage(Storage):
    """Carries a symbolic number through the dispatch point, which knows only tensors and plain numbers."""

    __slots__ = ("symbol",)

    def __init__(self, symbol: Symbol) -> None:
        super().__init__(0, (None, 0))
        self.symbol = symbol

    def __getattribute__(self, name: str) -> Any:
        if name == "address":
            raise RuntimeError(f"{self.symbol} is a dynamic size, which only a traced operator can compute with.")
        return super().__getattribute__(name)


def plain_operands(name: str, operands: Sequence[Any]) -> list[Any]:
    """Turn NumPy's arrays into tensors, and its scalars and other subclasses into Python numbers."""
    return [_plain(name, x) for x in operands]


def _plain(name: str, x: Any) -> Any:
    if x is None or isinstance(x, Tensor):
        return x
    if isinstance(x, np.ndarray):
        return ops.as_tensor(x)
    if isinstance(x, Symbol):
        return make_tensor(SymbolStorage(x), 0, NUMBER_TYPES[x.__class__]) if x.tape.is_open else x.hint
    for kind, relatives in ((bool, np.bool_), (int, np.integer), (float, np.floating), (complex, np.complexfloating)):
        if isinstance(x, (kind, relatives)):
            return kind(x)  # type: ignore[arg-type]
    raise TypeError(f"{name}: expected a tensor or a number, but got {type(x).__name__}.")
