"""The operator table: one definition yields the function, the method, the in-place form and `out=`.

Layers below `_ops` reach operators through `ops` and through Tensor's methods, both filled late.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any, TypeVar, overload

from evenflame._core.methods import Methods
from evenflame._core.operator_object import Operator

Definition = TypeVar("Definition", bound=Callable[..., Any])

ops = SimpleNamespace()
"""The functions of the `evenflame` namespace."""

_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}

_PLAIN_METHODS = ("__reduce_ex__", "__deepcopy__")

# PyTorch has these only as methods, although their other forms are functions too.
_ONLY_METHODS = frozenset(
    """
    absolute_ add_ addbmm_ addcdiv_ addcmul_ addmm_ addr_ arctan2_ atan2_ baddbmm_ bitwise_and_ bitwise_left_shift_
    bitwise_not_ bitwise_or_ bitwise_right_shift_ bitwise_xor_ copysign_ cumprod_ cumsum_ digamma_ div_ divide_ eq_
    erfinv_ float_power_ floor_divide_ fmod_ ge_ greater_ greater_equal_ gt_ heaviside_ hypot_ igamma_ igammac_
    index_add_ index_copy_ index_fill_ index_reduce_ le_ lerp_ less_ less_equal_ lgamma_ logical_and_ logical_not_
    logical_or_ logical_xor_ lt_ masked_fill_ masked_scatter_ mul_ multiply_ mvlgamma_ ne_ nelement nextafter_
    not_equal_ pow_ remainder_ renorm_ scatter_ scatter_add_ scatter_reduce_ sgn_ sign_ sub_ subtract_ tril_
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

    def publish(definition: Definition) -> Any:
        definition.__name__ = name or definition.__name__
        public = with_common_keywords(definition, keywords)
        forms = {"": public, "_": Operator(_in_place(public))} if in_place else {"": public}
        for spelling in (definition.__name__, *aliases):
            for suffix, form in forms.items():
                if function and spelling + suffix not in _ONLY_METHODS:
                    setattr(ops, spelling + suffix, form)
                    form.path = form.path or f"evenflame:{spelling}{suffix}"
                if method:
                    _add_method(spelling + suffix, form)
        return public

    return publish(definition) if definition else publish


def function(definition: Definition) -> Definition:
    """Publish as `evenflame.name` only."""
    return operator(method=False)(definition)


def plain_function(definition: Definition) -> Definition:
    """Publish as `evenflame.name` a function that is no operator, so that modes and subclasses never see it."""
    setattr(ops, definition.__name__, definition)
    return definition


def method(definition: Definition) -> Definition:
    """Publish as `Tensor.name` only, with no keywords added. A private method is no operator, and stays plain."""
    name = definition.__name__
    if name in _PLAIN_METHODS or (name.startswith("_") and not name.endswith("__")):
        setattr(Methods, name, definition)
        return definition
    public: Any = Operator(definition)
    _add_method(name, public)
    return public


def _add_method(name: str, public: Operator) -> None:
    setattr(Methods, name, public)
    public.path = public.path or f"evenflame:Tensor.{name}"


def overridable(definition: Definition) -> Definition:
    """Make an operator that another namespace, such as `nn.functional` or `linalg`, imports and publishes."""
    public: Any = Operator(definition)
    if "dim" in parameter_names(definition):
        public.add_keywords(_NUMPY_KEYWORDS, out=False)
    return public


def decomposed(definition: Definition) -> Definition:
    """For a private helper that only calls operators, inside an operator that also reads values.

    Such an operator gets no decomposition as a whole, but this part of it does.
    """
    private: Any = Operator(definition)
    return private


def overridable_with_out(definition: Definition) -> Definition:
    """As `overridable`, for the few such operators that take `out=` in PyTorch."""
    public: Any = with_common_keywords(definition)
    return public


def make_overridable(namespace: dict[str, Any]) -> None:
    """Call this last in a public module, with its `globals()`: every function that it exports becomes an operator."""
    for name in namespace["__all__"]:
        if isinstance(namespace[name], FunctionType):
            if type(public := namespace[name]) is not Operator:
                public = namespace[name] = overridable(public)
            public.path = public.path or f"{namespace['__name__']}:{name}"


def parameter_names(definition: Callable[..., Any]) -> tuple[str, ...]:
    code = inspect.unwrap(definition).__code__
    return tuple(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])


def with_common_keywords(definition: Callable[..., Any], own: Mapping[str, str] | None = None) -> Operator:
    """The operator of a definition, taking `out=`, NumPy's spellings of keywords, and those in `own`."""
    names = parameter_names(definition)
    public = definition if type(definition) is Operator else Operator(definition)
    public.add_keywords({**(_NUMPY_KEYWORDS if "dim" in names else {}), **(own or {})}, out="out" not in names)
    return public


def _in_place(public: Operator) -> Callable[..., Any]:
    name, writes_directly = public.__name__ + "_", "out" in parameter_names(public)
    definition = public.definition if public.autocast_rule is None else public

    @functools.wraps(public.definition)
    def in_place(input: Any, *arguments: Any, **keywords: Any) -> Any:
        if writes_directly:
            return definition(input, *arguments, **keywords, out=input)
        # The derivative may need the values that are about to be overwritten.
        source = input.clone() if input._may_be_saved((*arguments, *keywords.values())) else input
        return input._receive(name, definition(source, *arguments, **keywords), resize=False)

    in_place.__name__ = in_place.__qualname__ = name
    return in_place
