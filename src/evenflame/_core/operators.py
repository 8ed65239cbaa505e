"""The operator table: one definition yields the function, the method, the in-place form and `out=`.

Layers below `_ops` reach operators through `ops` and through Tensor's methods, both filled late.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypeVar, overload

from evenflame._core.methods import Methods

Definition = TypeVar("Definition", bound=Callable[..., Any])

ops = SimpleNamespace()
"""The functions of the `evenflame` namespace."""

_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}

# PyTorch has these only as methods, although their other forms are functions too.
_ONLY_METHODS = frozenset(
    """
    absolute_ add_ addbmm_ addcdiv_ addcmul_ addmm_ addr_ arctan2_ atan2_ baddbmm_ bitwise_and_ bitwise_left_shift_
    bitwise_not_ bitwise_or_ bitwise_right_shift_ bitwise_xor_ copysign_ cumprod_ cumsum_ digamma_ div_ divide_ eq_
    erfinv_ float_power_ floor_divide_ fmod_ ge_ greater_ greater_equal_ gt_ heaviside_ hypot_ igamma_ igammac_
    index_add_ index_copy_ index_fill_ index_reduce_ le_ lerp_ less_ less_equal_ lgamma_ logical_and_ logical_not_
    logical_or_ logical_xor_ lt_ masked_fill_ masked_scatter_ mul_ multiply_ mvlgamma_ ne_ nelement nextafter_
    not_equal_ pow_ put_ remainder_ renorm_ scatter_ scatter_add_ scatter_reduce_ sgn_ sign_ sub_ subtract_ tril_
    triu_ true_divide_
    """.split()  # noqa: SIM905
)


@overload
def operator(definition: Definition, /) -> Definition: ...
@overload
def operator(
    *,
    method: bool = True,
    function: bool = True,
    in_place: bool = False,
    name: str = "",
    aliases: Sequence[str] = (),
    keywords: Mapping[str, str] | None = None,
) -> Callable[[Definition], Definition]: ...
def operator(
    definition: Any = None,
    /,
    *,
    method: bool = True,
    function: bool = True,
    in_place: bool = False,
    name: str = "",
    aliases: Sequence[str] = (),
    keywords: Mapping[str, str] | None = None,
) -> Any:
    """Publish a definition as `evenflame.name`, `Tensor.name` and, if `in_place`, `Tensor.name_`.

    A definition that declares `out` hands it to its one primitive, with its first argument among the
    operands, and so writes directly. Any other gets `out=` and its in-place form by a copy. `keywords` maps
    the other names that PyTorch's overloads have for an argument to the definition's own.
    """

    def publish(definition: Definition) -> Definition:
        definition.__name__ = name or definition.__name__
        public = with_common_keywords(definition, keywords)
        forms = {"": public, "_": _in_place(definition)} if in_place else {"": public}
        for spelling in (definition.__name__, *aliases):
            for suffix, form in forms.items():
                if function and spelling + suffix not in _ONLY_METHODS:
                    setattr(ops, spelling + suffix, form)
                if method:
                    setattr(Methods, spelling + suffix, form)
        return definition

    return publish(definition) if definition else publish


def function(definition: Definition) -> Definition:
    """Publish as `evenflame.name` only."""
    return operator(method=False)(definition)


def method(definition: Definition) -> Definition:
    """Publish as `Tensor.name` only, exactly as written."""
    setattr(Methods, definition.__name__, definition)
    return definition


def parameter_names(definition: Callable[..., Any]) -> tuple[str, ...]:
    code = inspect.unwrap(definition).__code__
    return tuple(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])


def with_common_keywords(definition: Callable[..., Any], own: Mapping[str, str] | None = None) -> Callable[..., Any]:
    names = parameter_names(definition)
    renamed = {**(_NUMPY_KEYWORDS if "dim" in names else {}), **(own or {})}
    if "out" in names and not renamed:
        return definition

    @functools.wraps(definition)
    def public(*arguments: Any, **keywords: Any) -> Any:
        if not keywords:
            return definition(*arguments)
        if renamed:
            keywords = {renamed.get(name, name): value for name, value in keywords.items()}
        out = None if "out" in names else keywords.pop("out", None)
        result = definition(*arguments, **keywords)
        return result if out is None else _copy_out(definition.__name__, result, out)

    return public


def _copy_out(name: str, result: Any, out: Any) -> Any:
    if isinstance(result, Methods):
        return out._receive(name, result, resize=True)
    outs = [_copy_out(name, part, target) for part, target in zip(result, out, strict=True)]
    return type(result)._make(outs) if hasattr(result, "_make") else tuple(outs)


def _in_place(definition: Callable[..., Any]) -> Callable[..., Any]:
    name, writes_directly = definition.__name__ + "_", "out" in parameter_names(definition)

    @functools.wraps(definition)
    def in_place(input: Any, *arguments: Any, **keywords: Any) -> Any:
        if writes_directly:
            return definition(input, *arguments, **keywords, out=input)
        # The derivative may need the values that are about to be overwritten.
        source = input.clone() if input._may_be_saved((*arguments, *keywords.values())) else input
        return input._receive(name, definition(source, *arguments, **keywords), resize=False)

    in_place.__name__ = in_place.__qualname__ = name
    return in_place
