"""The table of translations.

A translation's positional parameters are the operator's inputs, and its keyword-only ones the attributes. It may
also ask for `opset`, the operator's version, and `outputs`, their number. An input annotated `Known` arrives with
its values. A node with an attribute that its translation does not name is refused. Names that start with
`evenflame.` are not ONNX's: no file can use them, and only our own rewrites make them.

`extension` registers an operator that the standard does not describe. Its nodes are checked against the function's
signature, and one that gives an input beyond the function's is refused.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from evenflame.onnx._graph import Extension, Translation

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


def extension(
    *ops: str,
    outputs: int = 1,
    only: Mapping[str, Any] | None = None,
    eager: bool = False,
    accepts: Callable[[Any], bool] | None = None,
) -> Callable[[Function], Function]:
    """`outputs` is the most that are built. `only` gives the attributes of which one value is built, and that value."""

    def register(function: Function) -> Function:
        translates(*ops, eager=eager, accepts=accepts)(function)
        parameters = inspect.signature(function).parameters.values()
        inputs = [x for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD]
        required = {x.name for x in parameters if x.kind is x.KEYWORD_ONLY and x.default is x.empty}
        form = Extension(
            required_inputs=tuple(position for position, x in enumerate(inputs) if "None" not in str(x.annotation)),
            most_inputs=None if any(x.kind is x.VAR_POSITIONAL for x in parameters) else len(inputs),
            most_outputs=outputs,
            required_attributes=frozenset(required - {"opset", "outputs"}),
            only=only or {},
        )
        TRANSLATIONS.update({op: replace(TRANSLATIONS[op], extension=form) for op in ops})
        return function

    return register


def choice(attribute: str, value: Any, options: dict[Any, Any]) -> Any:
    if value not in options:
        raise ValueError(f"{attribute} must be one of {', '.join(map(str, options))}, but is {value!r}.")
    return options[value]
