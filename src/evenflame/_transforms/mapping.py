"""`vmap`: its arguments and results, and the loop that it falls back on."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core.generator import Generator, default_generator, next_draw
from evenflame._core.interpreters import Observer
from evenflame._core.modes import interpreting
from evenflame._core.operators import ops
from evenflame._core.overrides import has_override
from evenflame._core.pytree import broadcast_prefix, rebuild, tree_flatten
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU, META
from evenflame._transforms.batching import Batching, CannotBatch

Function = Callable[..., Any]

_MOST_REMEMBERED = 1024
_draws_per_slice: dict[Any, int] = {}
"""How often each function drew random numbers last time. A wrong guess costs only a second run."""


def vmap(
    func: Function, in_dims: Any = 0, out_dims: Any = 0, randomness: str = "error", *, chunk_size: int | None = None
) -> Function:
    """Return `func` applied to each slice of its arguments, with the results stacked.

    `func` runs once, and each of its operators works on all slices together. Every slice gets the bits of its own call.
    If `func` does what cannot be batched, such as branching on a mapped value, its writes to tensors and its random
    draws are undone, and it runs once for each slice.

    Args:
        func: takes and returns tensors, or containers of them.
        in_dims: the dimension to map in each argument, or None to give every slice the whole argument. One value
            stands for all the tensors in a container.
        out_dims: where the mapped dimension goes in each result.
        randomness: `"same"` gives all slices the same random numbers, `"different"` gives each those that it would
            draw in a loop, and `"error"` refuses to draw any.
        chunk_size: the most slices to work on at once, which bounds the memory.

    Example:
        >>> ef.vmap(ef.dot)(ef.ones(2, 3), ef.ones(2, 3))
        tensor([3., 3.])
    """
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(f"vmap: randomness must be 'error', 'same' or 'different', but got {randomness!r}.")
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"vmap: chunk_size must be None or greater than 0, but got {chunk_size}.")

    @functools.wraps(func, updated=())
    def mapped(*arguments: Any, **keywords: Any) -> Any:
        leaves, spec = tree_flatten(arguments)
        dims = list(map(_checked_dim, leaves, broadcast_prefix(in_dims, arguments)))
        sizes = {x.shape[dim] for x, dim in zip(leaves, dims, strict=True) if dim is not None}
        if len(sizes) != 1:
            raise ValueError(f"vmap: the mapped dimensions must have one size, but got {sorted(sizes)}.")

        def on_leaves(*values: Any) -> Any:
            return func(*rebuild(spec, iter(values)), **keywords)

        return _Map(on_leaves, _identity_of(func), dims, out_dims, randomness).run(leaves, sizes.pop(), chunk_size)

    return mapped


def _checked_dim(x: Any, dim: Any) -> int | None:
    if dim is None:
        return None
    if not isinstance(dim, int):
        raise ValueError(f"vmap: in_dims must hold integers or None, in the arguments' structure, but has {dim!r}.")
    if not (isinstance(x, Tensor) and -x.ndim <= dim < x.ndim):
        raise ValueError(f"vmap: a {getattr(x, '_type', type(x).__name__)} has no dimension {dim}. Give it None.")
    return dim % x.ndim


def _identity_of(func: Function) -> Any:
    """What stays the same when a program builds its mapped function afresh for each step."""
    return getattr(inspect.unwrap(func), "__code__", type(func))


class _FirstDraws(Observer):
    """Where each generator stood when the first slice drew from it, so that the others can draw the same."""

    def __init__(self) -> None:
        self._draws = {default_generator: (default_generator._seed, default_generator._draws)}

    def drew(self, generator: Generator, draw: tuple[int, int]) -> None:
        self._draws.setdefault(generator, draw)

    def rewind(self) -> None:
        for generator, draw in self._draws.items():
            generator._seed, generator._draws = draw


class _Map:
    """One call of a mapped function."""

    def __init__(
        self, func: Function, identity: Any, dims: Sequence[int | None], out_dims: Any, randomness: str
    ) -> None:
        self.func, self.identity, self.dims, self.out_dims, self.randomness = func, identity, dims, out_dims, randomness
        self._first_draws = _FirstDraws()

    def run(self, leaves: Sequence[Any], size: int, chunk_size: int | None) -> Any:
        if chunk_size is None or size <= chunk_size:
            return self._run_chunk(leaves, size)
        chunks = []
        for start in range(0, size, chunk_size):
            count = min(chunk_size, size - start)
            if self.randomness == "same":
                self._first_draws.rewind()
            pieces = [x if dim is None else x.narrow(dim, start, count) for x, dim in zip(leaves, self.dims)]  # noqa: B905
            chunks.append(self._run_chunk(pieces, count))
        return self._joined(chunks, ops.cat)

    def _run_chunk(self, leaves: Sequence[Any], size: int) -> Any:
        if not all(dim is None or _can_be_batched(x) for x, dim in zip(leaves, self.dims, strict=True)):
            return self._run_in_a_loop(leaves, size)
        guess = _draws_per_slice.get(self.identity, 1)
        # The second run knows how many draws a slice makes, unless the function is so odd that it made other draws.
        for _ in range(2):
            level = Batching(size, self.randomness, guess)
            try:
                result = self._run_batched(level, leaves)
                draws = default_generator._draws - level.first_draw[1] if self.randomness == "different" else 0
                if level.obstacle is None and draws in (0, guess):
                    for _ in range(draws * (size - 1)):
                        next_draw()
                    return result
                level.undo()
            finally:
                level.end()
            if level.obstacle is not None:
                break
            if len(_draws_per_slice) >= _MOST_REMEMBERED:
                _draws_per_slice.clear()
            guess = _draws_per_slice[self.identity] = draws
        return self._run_in_a_loop(leaves, size)

    def _run_batched(self, level: Batching, leaves: Sequence[Any]) -> Any:
        inputs = [x if dim is None else level.enter(x, dim) for x, dim in zip(leaves, self.dims, strict=True)]
        try:
            with interpreting(level):
                result = self.func(*inputs)
            outputs, spec = tree_flatten(result)
            dims = self._out_dims(result, outputs)
            if any(dim is None and level.owns(x) for x, dim in zip(outputs, dims, strict=True)):
                level.give_up("it returns a mapped tensor whose out_dims is None")
        except CannotBatch as obstacle:
            if obstacle.level is not level:
                raise
            return None
        return rebuild(spec, (x if dim is None else level.leave(x, dim) for x, dim in zip(outputs, dims, strict=True)))

    def _run_in_a_loop(self, leaves: Sequence[Any], size: int) -> Any:
        if not size:
            raise NotImplementedError("vmap: a function that cannot be batched cannot map an empty dimension.")
        columns = [[x] * size if dim is None else x.unbind(dim) for x, dim in zip(leaves, self.dims, strict=True)]
        before, results = (default_generator._seed, default_generator._draws), []
        for values in zip(*columns, strict=True):
            if self.randomness == "same":
                self._first_draws.rewind()
                with interpreting(self._first_draws):
                    results.append(self.func(*values))
            else:
                results.append(self.func(*values))
        if self.randomness == "error" and (default_generator._seed, default_generator._draws) != before:
            raise RuntimeError("vmap: the function draws random numbers. Pass randomness='same' or 'different'.")
        return self._joined(results, ops.stack)

    def _joined(self, results: Sequence[Any], join: Function) -> Any:
        first, spec = tree_flatten(results[0])
        columns = zip(first, *map(spec.flatten_up_to, results[1:]), strict=True)
        dims = self._out_dims(results[0], first)
        return rebuild(spec, (xs[0] if dim is None else join(xs, dim) for xs, dim in zip(columns, dims, strict=True)))

    def _out_dims(self, result: Any, outputs: Sequence[Any]) -> list[int | None]:
        is_wrapped = isinstance(result, Tensor) and isinstance(self.out_dims, tuple) and len(self.out_dims) == 1
        dims = broadcast_prefix(self.out_dims[0] if is_wrapped else self.out_dims, result)
        for x, dim in zip(outputs, dims, strict=True):
            if dim is not None and not isinstance(dim, int):
                raise ValueError(f"vmap: out_dims must hold integers or None, in the result's structure: got {dim!r}.")
            if dim is not None and not isinstance(x, Tensor):
                raise ValueError(f"vmap: the function must return tensors, but gave {type(x).__name__}.")
        return dims


def _can_be_batched(x: Tensor) -> bool:
    """A subclass or a DTensor would lose what makes it special."""
    return x._type.place in (CPU, META) and not has_override(type(x))


def unit_vectors(like: Tensor, count: int, start: int = 0) -> Tensor:
    """`count` tensors like this one, stacked, of which number `start + i` is 1 at element `i` and 0 elsewhere."""
    positions = ops.arange(start, start + like.numel(), device=like.device).view(like.shape)
    return (ops.arange(count, device=like.device).view(count, *[1] * like.ndim) == positions).to(like.dtype)
