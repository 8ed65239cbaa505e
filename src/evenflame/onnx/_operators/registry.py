"""The table of translations.

A translation's positional parameters are the operator's inputs, and its keyword-only ones the attributes. It may
also ask for `opset`, the operator's version, and `outputs`, their number. An input annotated `Known` arrives with
its values. A node with an attribute that its translation does not name is refused. Names that start with
`evenflame.` are not ONNX's: no file can use them, and only our own rewrites make them.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from evenflame.onnx._graph import Translation

Function = TypeVar("Function", bound=Callable[..., Any])

TRANSLATIONS: dict[str, Translation] = {}


def translates(
    *ops: str, eager: bool = False, random: bool = False, accepts: Callable[[Any], bool] | None = None
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        inputs = [x for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD]
        attributes = frozenset(x.name for x in parameters if x.kind is x.KEYWORD_ONLY)
        translation = Translation(
            function,
            inputs=tuple(x.name for x in inputs),
            attributes=attributes,
            takes_any_attribute=any(x.kind is x.VAR_KEYWORD for x in parameters),
            reads=tuple(position for position, x in enumerate(inputs) if "Known" in str(x.annotation)),
            eager=eager or random,
            random=random,
            accepts=accepts,
        )
        TRANSLATIONS.update(dict.fromkeys(ops, translation))
        return function

    return register


def choice(attribute: str, value: Any, options: dict[Any, Any]) -> Any:
    if value not in options:
        raise ValueError(f"{attribute} must be one of {', '.join(map(str, options))}, but is {value!r}.")
    return options[value]
