"""What an operator's call comes down to: a list of primitives' calls, which generated code can make without its Python.

Reading arguments and choosing primitives takes longer than a small kernel does, and gives the same answer whenever the
plain arguments, the tensors' types and the grad mode are the same. So a call that keeps recurring is watched once. It
gets a decomposition unless it looks at anything else: values, addresses, histories or settings.
"""

from __future__ import annotations

import functools
import itertools
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from evenflame._core import complex_calls
from evenflame._core.execution import runners
from evenflame._core.generator import Generator, default_generator, next_draw
from evenflame._core.interpreters import Below, Interpreter, Operands, Rank
from evenflame._core.modes import interpreting, modes
from evenflame._core.native import native
from evenflame._core.primitive import Primitive, View
from evenflame._core.purity import Purity, declarations
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU
from evenflame._core.writes import prepare_target

if TYPE_CHECKING:
    from evenflame._core.execution import Runner

MOST_VALUES = 256
MOST_OPERANDS = 32

_HIDDEN_STATE = frozenset(
    """
    _storage _offset _counter _base _node _autograd _requires_grad is_leaf grad_fn __dict__
    inference detect_anomaly backward_pass saved_tensor_hooks _seed _draws
    """.split()  # noqa: SIM905
)
"""Code that names one of these may do something else next time, or more than call primitives."""
_BYPASS = ("evenflame._ops.direct_views", "is_unwatched")
"""It says no while a call is watched, and what it would allow gives the same results."""
_UNWATCHED_MODULES = ("evenflame._ops.settings", "evenflame._core.scopes")


class Step(NamedTuple):
    """Positions count through a call's tensors and then each step's results. Negative ones are among the constants."""

    function: Callable[..., Any]
    arguments: tuple[int, ...]
    keyword_names: tuple[str, ...] | None
    unpacked: int
    """How many results come in a tuple, or -1 for one that comes alone."""
    last_used: tuple[int, ...] = ()


class Decomposition(NamedTuple):
    steps: tuple[Step, ...]
    constants: tuple[Any, ...]
    result: int
    named_by_key: list[Any]
    """The objects whose addresses are in the key, which must not be given to others."""


def _state_of(x: Tensor) -> tuple[Any, ...]:
    return type(x), x._type, x._storage, x._offset, x._counter, x._node, x._requires_grad


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (tuple, list)):
        yield type(value)
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _packed(make: Callable[[Sequence[Any]], Any], *items: Any) -> Any:
    return make(items)


class _Watch(Interpreter):
    """Notes the primitives that a call makes, and whether it does anything else."""

    rank = Rank.OBSERVER
    takes_fused_calls = True

    def __init__(self, tensors: Sequence[Tensor], dispatch: Sequence[CodeType]) -> None:
        self.values: list[Any] = list(tensors)
        self.positions = {id(x): at for at, x in reversed(list(enumerate(tensors)))}
        self.states: list[Any] = list(map(_state_of, tensors))
        self.steps: list[Step] = []
        self.constants: list[Any] = []
        self.is_plain = all(map(self._is_ordinary, tensors))
        self._inputs, self._grad, self._dispatch = tensors, modes.grad, dispatch
        self._draw: tuple[int, int] | None = None
        self._inside: FrameType | None = None

    @staticmethod
    def _is_ordinary(x: Tensor) -> bool:
        is_plain_class = type(x) is Tensor or type(x).__module__ == "evenflame.nn.parameter"
        return is_plain_class and x._type.place is CPU

    def profile(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._inside is not None:
            if event == "return" and frame is self._inside:
                self._inside = None
            elif event == "call" and frame.f_code is complex_calls.call.__code__:
                self._inside = None  # Its real form is Python like any other, whose calls are the steps.
            elif event == "call" and frame.f_code is self._dispatch[1]:
                self.is_plain = False  # A view made on behalf of another call, whose entry would drop its base.
        elif event == "call" and frame.f_code in self._dispatch:
            self._inside = frame
        elif event == "call":
            self.is_plain &= _is_harmless(frame.f_code, frame.f_globals.get("__name__") or "")
        elif event == "c_call" and argument is warnings.warn:
            self.is_plain = False

    def read(self, tensor: Tensor) -> None:
        self.is_plain = False

    def used_state(self, generator: Generator) -> None:
        self.is_plain = False

    def drew(self, generator: Generator, draw: tuple[int, int]) -> None:
        self.is_plain &= generator is default_generator and self._draw is None
        self._draw = draw

    def run(self, below: Below, primitive: Primitive, operands: Operands, runner: Runner) -> Any:
        arguments = self._arguments(primitive, operands)
        result = below.run(primitive, operands, runner)
        results = result if type(result) is tuple else (result,)
        is_view_entry = self._inside is not None and self._inside.f_code is self._dispatch[1]
        entry = View.__call__ if is_view_entry else Primitive.__call__
        self.steps.append(Step(entry, arguments, None, len(results) if type(result) is tuple else -1))
        self.is_plain &= self._inside is not None and all(map(self._is_ordinary, results))
        for x in results:
            self._add(x, _state_of(x))
        return result

    def write(
        self, below: Below, primitive: Primitive, operands: Operands, targets: tuple[Tensor, ...], runner: Runner
    ) -> None:
        # Whether a write copies an operand first depends on how they overlap, which the key does not say.
        distinct = {id(x): x._storage for x in self._inputs}.values()
        are_apart = not any(one.may_overlap(other) for one, other in itertools.combinations(distinct, 2))
        self.is_plain &= are_apart and len(targets) == 1 and runner.single is not None
        # So does whether it is recorded, and a target that has been copied no longer looks written in place.
        self.is_plain &= not (modes.grad and native.any_requires_grad((*operands, *targets)))
        arguments = *self._arguments(primitive, operands), self.position_of(targets[0])
        below.write(primitive, operands, targets, runner)
        self.steps.append(Step(type(primitive).__call__, arguments, ("out",), -1))
        self._add(None, None)
        self.states = [x if x is None else _state_of(x) for x in self.values]

    def _add(self, x: Tensor | None, state: Any) -> None:
        if x is not None:
            self.positions[id(x)] = len(self.values)
        self.values.append(x)
        self.states.append(state)

    def _arguments(self, primitive: Primitive, operands: Operands) -> tuple[int, ...]:
        self.is_plain &= modes.grad is self._grad and len(operands) <= MOST_OPERANDS
        positions = [self.position_of(x) for x in (primitive, *operands)]
        if primitive.takes_draw and operands[-1] is not None:
            self.is_plain &= operands[-2:] == self._draw
            self._draw, positions[-2:] = None, (len(self.values), len(self.values) + 1)
            self.steps.append(Step(next_draw, (), None, 2))
            self._add(None, None)
            self._add(None, None)
        return tuple(positions)

    def position_of(self, x: Any) -> int:
        if not isinstance(x, Tensor):
            self.constants.append(x)
            return -len(self.constants)
        position = self.positions.get(id(x))
        self.is_plain &= position is not None and self.states[position] == _state_of(x)
        return position or 0

    def finish(self, result: Any, named_by_key: list[Any]) -> Decomposition | None:
        position = len(self.values)
        if isinstance(result, Tensor) or result is None:
            position = self.position_of(result)
        elif isinstance(result, (tuple, list)) and all(isinstance(x, Tensor) for x in result):
            make = functools.partial(_packed, getattr(type(result), "_make", type(result)))
            self.is_plain &= len(result) <= MOST_OPERANDS
            self.steps.append(Step(make, tuple(map(self.position_of, result)), None, -1))
            self._add(None, None)
        else:
            return None
        is_unchanged = self.states == [x if x is None else _state_of(x) for x in self.values]
        if not (self.is_plain and is_unchanged and self._draw is None and len(self.values) <= MOST_VALUES):
            return None
        last_use = {at: number for number, step in enumerate(self.steps) for at in step.arguments}
        owned = [at for at in last_use if at >= len(self._inputs) and at != position]
        steps = tuple(
            step._replace(last_used=tuple(at for at in owned if last_use[at] == number))
            for number, step in enumerate(self.steps)
        )
        return Decomposition(steps, tuple(self.constants), position, named_by_key)


@functools.lru_cache(maxsize=8192)
def _is_harmless(code: CodeType, module: str) -> bool:
    package = module.partition(".")[0]
    if package != "evenflame":
        # Anything else is a signal handler or a finalizer, whose calls are not the operator's.
        return package in sys.stdlib_module_names or package in ("numpy", "ml_dtypes") or "namedtuple" in package
    if declarations.get(code) is Purity.IMPURE or module in _UNWATCHED_MODULES:
        return False
    return _HIDDEN_STATE.isdisjoint(code.co_names) or code in _covered_by_key() or (module, code.co_name) == _BYPASS


@functools.cache
def _covered_by_key() -> set[CodeType]:
    """These look at hidden state only to learn what the key says, or what a primitive's own call checks again."""
    functions = vars(Tensor)["requires_grad"].fget, next_draw, prepare_target
    return {function.__code__ for function in functions}


class Decomposer:
    """The Python side of `decomposition_entry`."""

    def __init__(self, dispatch: Sequence[Callable[..., Any]]) -> None:
        self._dispatch = [method.__code__ for method in dispatch]
        """The `__call__` of `Primitive`, and that of `View`."""

    def watch(self, key: bytes, operator: Any, arguments: tuple[Any, ...], names: tuple[str, ...] | None) -> Any:
        """Make a call, and keep its decomposition, or None to say that it has none. Keywords' values come last."""
        count = len(arguments) - len(names or ())
        positional, keywords = arguments[:count], dict(zip(names or (), arguments[count:], strict=True))
        if sys.getprofile() is not None:
            return operator.definition(*positional, **keywords)
        leaves = list(_leaves(arguments))
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        named_by_key = [operator, names, *((type(x), x._type) if isinstance(x, Tensor) else x for x in leaves)]
        watch = _Watch(tensors, self._dispatch)
        with interpreting(watch):
            try:
                sys.setprofile(watch.profile)
                result = operator.definition(*positional, **keywords)
            finally:
                sys.setprofile(None)
        runners.add_decomposition(key, watch.finish(result, named_by_key))
        return result
