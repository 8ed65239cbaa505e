"""What the derivatives of functions share: the choice of arguments, and second results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]
Positions = int | tuple[int, ...]


def of_chosen(func: Function, argnums: Positions, arguments: tuple[Any, ...], keywords: Any) -> tuple[Function, Any]:
    """`func` as a function of one argument, and its value: the one at `argnums`, or a tuple if that is a tuple."""
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(arguments) <= at < len(arguments) for at in positions):
        raise RuntimeError(f"argnums is {argnums}, but there are {len(arguments)} positional arguments.")

    def partial(chosen: Any) -> Any:
        complete = list(arguments)
        for at, value in zip(positions, [chosen] if isinstance(argnums, int) else chosen, strict=True):
            complete[at] = value
        return func(*complete, **keywords)

    return partial, arguments[argnums] if isinstance(argnums, int) else type(argnums)(arguments[at] for at in positions)


def split_aux(result: Any, has_aux: bool) -> tuple[Any, tuple[Any, ...]]:
    """The result to differentiate, and a tuple that holds the second result if there is one."""
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise RuntimeError("with has_aux=True the function must return a pair.")
    return (result[0], (result[1],)) if has_aux else (result, ())
