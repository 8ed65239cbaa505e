"""Saving memory by computing activations again in the backward pass.

The recorded graph is the one that there would be anyway, and only its saved tensors are dropped. So gradients are
added in the same order, and have the same bits.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from evenflame._core import graph
from evenflame._core.generator import Generator
from evenflame._core.interpreters import Observer, Transform
from evenflame._core.modes import bypassing, changed_modes, interpreting, modes
from evenflame._core.primitive import Primitive
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor, make_tensor
from evenflame._core.types import TensorType
from evenflame.utils._selective import (
    CheckpointPolicy,
    SelectiveCheckpointContext,
    create_selective_checkpoint_contexts,
)

__all__ = [
    "CheckpointError",
    "CheckpointFunction",
    "CheckpointPolicy",
    "SelectiveCheckpointContext",
    "checkpoint",
    "checkpoint_sequential",
    "create_selective_checkpoint_contexts",
    "detach_variable",
    "get_device_states",
    "noop_context_fn",
    "set_device_states",
]


class CheckpointError(RuntimeError):
    """A function did something else when it was run again."""


class _Enough(Exception):
    """The second run has made the last tensor that is needed."""


class _Effects(Observer):
    """What a run changed outside itself, such as running statistics, and how that stood before."""

    def __init__(self) -> None:
        self.generators: dict[Generator, tuple[int, int]] = {}
        self.overwritten: list[tuple[weakref.ref[Storage], int, TensorType, Tensor]] = []
        self.made: set[int] = set()

    def ran(self, primitive: Primitive, operands: tuple[Any, ...], results: tuple[Tensor, ...], wrote: bool) -> None:
        if not wrote and not hasattr(primitive, "offsets"):
            self.made.update(id(x._storage) for x in results)

    def will_write(self, targets: Sequence[Tensor]) -> None:
        for x in targets:
            if id(x._storage) not in self.made:
                with bypassing(Observer, Transform, grad=False):
                    self.overwritten.append((weakref.ref(x._storage), x._offset, x._type, x.clone()))

    def finish(self) -> None:
        """Memory from `empty` looks foreign too, but ends with the run."""
        self.overwritten = [entry for entry in self.overwritten if entry[0]() is not None]
        self.made.clear()

    def drew(self, generator: Generator, draw: tuple[int, int]) -> None:
        self.generators.setdefault(generator, draw)

    @contextlib.contextmanager
    def undone(self) -> Iterator[None]:
        """Go back to before the run, and afterwards return to the present."""
        draws = {generator: (generator._seed, generator._draws) for generator in self.generators}
        past = [
            (make_tensor(storage, at, type), old) for held, at, type, old in self.overwritten if (storage := held())
        ]
        values, versions = [(x, x.clone()) for x, _ in past], [(x._counter, x._version) for x, _ in past]
        _put_back(self.generators, reversed(past))
        try:
            yield
        finally:
            _put_back(draws, values)
            for counter, version in versions:
                counter.version = version


def _put_back(draws: dict[Generator, tuple[int, int]], values: Iterable[tuple[Tensor, Tensor]]) -> None:
    for generator, draw in draws.items():
        generator._seed, generator._draws = draw
    for target, value in values:
        target.copy_(value)


class _Dropped:
    """Stands in the graph for a saved tensor."""

    def __init__(self, region: _Region, x: Tensor) -> None:
        self.region, self.looks = region, (x.shape, x.dtype)
        self.value: Tensor | None = None
        region.dropped.append(weakref.ref(self))

    def get(self) -> Tensor:
        if self.value is None:
            self.region.run_again()
        assert self.value is not None
        return self.value


class _Region:
    def __init__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], context: Any) -> None:
        self.function, self.args, self.kwargs, self.context = function, args, kwargs, context
        self.effects = _Effects()
        self.dropped: list[weakref.ref[_Dropped]] = []
        self.versions: list[tuple[Tensor, int]] = []
        self.stops_early = True
        of_the_moment = "stack", "backward_pass", "after_backward", "final_callbacks"
        self.modes = {name: x for name, x in vars(modes).items() if name not in of_the_moment}

    def run(self) -> Any:
        if modes.stack.transforms:
            # The transform will have ended by the time of a second run, so the values are kept.
            return self.function(*self.args, **self.kwargs)
        hooks = functools.partial(_Dropped, self), _Dropped.get
        with interpreting(self.effects, saved_tensor_hooks=hooks):
            result = self.function(*self.args, **self.kwargs)
        self.effects.finish()
        self.versions = [(x, x._version) for x in (*self.args, *self.kwargs.values()) if isinstance(x, Tensor)]
        return result

    def run_again(self) -> None:
        if any(x._version != version for x, version in self.versions):
            raise CheckpointError("checkpoint: an input was modified by an inplace operation after the forward pass.")
        waiting = [reference() for reference in reversed(self.dropped)]

        def keep(x: Tensor) -> Tensor:
            x = graph.unattached(x)
            if waiting and (dropped := waiting.pop()) is not None:
                if dropped.looks != (x.shape, x.dtype):
                    raise CheckpointError(f"checkpoint: the first run saved {dropped.looks}, but the second {x._type}.")
                dropped.value = x
            if self.stops_early and not waiting:
                raise _Enough
            return x

        settings = changed_modes(**self.modes | {"saved_tensor_hooks": (keep, lambda x: x)})
        with self.effects.undone(), settings, self.context, contextlib.suppress(_Enough):
            self.function(*map(_stand_in, self.args), **{name: _stand_in(x) for name, x in self.kwargs.items()})
        if waiting:
            raise CheckpointError(f"checkpoint: the second run saved {len(waiting)} tensors fewer than the first.")


def _stand_in(x: Any) -> Any:
    """The same values and history in another object, so that an in-place operator leaves the real history alone."""
    if type(x) is not Tensor or x.grad_fn is None:
        return x
    graph.attach(alias := graph.unattached(x), x.grad_fn, x._output_index)
    return alias


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], tuple[Any, Any]] | None = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """Return `function(*args, **kwargs)`, keeping none of its activations. `use_reentrant` changes nothing.

    The second run sees the random numbers and the buffers that the first saw, and leaves no mark on them.
    `context_fn` returns a context for each of the two.
    """
    if debug:
        raise NotImplementedError("checkpoint: debug=True is not supported.")
    if determinism_check not in ("default", "none"):
        raise ValueError(f"checkpoint: determinism_check must be 'default' or 'none', but got {determinism_check!r}.")
    first, second = (context_fn or noop_context_fn)()
    with first:
        if not modes.grad:
            return function(*args, **kwargs)
        region = _Region(function, args, kwargs, second)
        region.stops_early = early_stop
        result = region.run()
    if not preserve_rng_state:
        region.effects.generators.clear()
    return result


def noop_context_fn() -> tuple[Any, Any]:
    """The default `context_fn`."""
    return contextlib.nullcontext(), contextlib.nullcontext()


class CheckpointFunction:
    """The older spelling of `checkpoint`."""

    @staticmethod
    def apply(run_function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
        return checkpoint(run_function, *args, preserve_rng_state=preserve_rng_state)


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Run `functions` in turn, cut into `segments`, and checkpoint every segment but the last."""
    steps = list(functions)
    if not 0 < segments <= len(steps):
        raise ValueError(f"checkpoint_sequential: cannot cut {len(steps)} functions into {segments} segments.")

    def run(part: Sequence[Callable[[Any], Any]], x: Any) -> Any:
        for step in part:
            x = step(x)
        return x

    size = len(steps) // segments
    for start in range(0, last := size * (segments - 1), size):
        input = checkpoint(run, steps[start : start + size], input, preserve_rng_state=preserve_rng_state)
    return run(steps[last:], input)


def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return `inputs` with each tensor cut from its history, as a leaf that requires grad if it did."""
    return tuple(x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs)


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """Return the accelerators that these tensors are on, and their generators' states: there are none."""
    return [], []


def set_device_states(devices: Sequence[int], states: Sequence[Tensor], *, device_type: str | None = None) -> None:
    """Take back what `get_device_states` returned."""
    if devices:
        raise RuntimeError(f"set_device_states: evenflame runs on CPUs only, but got devices {list(devices)}.")
