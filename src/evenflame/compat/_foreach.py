"""`_foreach_add` and its kin, which libraries' optimizers call: one operator over lists of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core.tensor import Tensor

_OPERATORS = (
    *("abs", "add", "addcdiv", "addcmul", "clamp_max", "clamp_min", "copy", "div", "exp", "lerp", "log", "max"),
    *("maximum", "minimum", "mul", "neg", "norm", "pow", "reciprocal", "rsqrt", "sign", "sqrt", "sub", "zero"),
    *("ceil", "cos", "erf", "expm1", "floor", "log1p", "round", "sigmoid", "sin", "tanh", "trunc"),
)
_METHODS = {"maximum_": "clamp_min_", "minimum_": "clamp_max_", "maximum": "clamp_min", "minimum": "clamp_max"}


def _over_lists(name: str) -> Callable[..., Any]:
    def apply(tensor: Any, *arguments: Any, **keywords: Any) -> Any:
        if name.startswith("addc") and len(arguments) == 3:
            keywords["value"] = arguments[-1]
            arguments = arguments[:2]
        if "ord" in keywords:
            keywords["p"] = keywords.pop("ord")
        return getattr(Tensor, _METHODS.get(name, name))(tensor, *arguments, **keywords)

    def foreach(*arguments: Any, **keywords: Any) -> Sequence[Tensor]:
        count = next(len(x) for x in arguments if isinstance(x, (list, tuple)))
        columns = [x if isinstance(x, (list, tuple)) else [x] * count for x in arguments]
        if any(len(column) != count for column in columns):
            raise RuntimeError(f"_foreach_{name}: the lists must have one length, but got {[*map(len, columns)]}.")
        return tuple(apply(*row, **keywords) for row in zip(*columns, strict=True))

    return foreach


FOREACH = {
    f"_foreach_{name}": _over_lists(name)
    for operator in _OPERATORS
    for name in (operator, f"{operator}_")
    if hasattr(Tensor, _METHODS.get(name, name))
}
