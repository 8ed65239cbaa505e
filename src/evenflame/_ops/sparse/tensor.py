"""The sparse tensor, and the two differentiable steps that all its rules are made of: taking it apart, and assembling.

A sparse tensor's gradient may be dense or sparse. Only its values at the tensor's own entries flow on.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from evenflame._core import devices
from evenflame._core.graph import Gradients, Node, attach, edge_of, unattached
from evenflame._core.modes import modes
from evenflame._core.operator_object import sparse_rules
from evenflame._core.operators import ops
from evenflame._core.overrides import disabled_torch_function
from evenflame._core.primitive import Primitive
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor, make_tensor
from evenflame._core.types import CPU, META, Place, tensor_type
from evenflame._ops.pickling import user_attributes
from evenflame._ops.sparse.pattern import COO, CSC, CSR, Pattern

PICKLE_VERSION = 1

_Rule = TypeVar("_Rule", bound=Callable[..., Any])


def rule(*names: str) -> Callable[[_Rule], _Rule]:
    """Take the place of the operators of these names, in calls that have a sparse argument."""

    def register(function: _Rule) -> _Rule:
        sparse_rules.update(dict.fromkeys(names, function))
        return function

    return register


def unsupported(name: str, x: Tensor, case: str = "") -> NotImplementedError:
    return NotImplementedError(f"{name}: not implemented for {x.layout} tensors{case}. Use to_dense() first.")


class _SparsePlace(Place):
    is_sparse = True
    why_unreadable = "it is sparse. Use to_dense() or values() first"

    def __init__(self, layout: devices.layout) -> None:
        super().__init__(devices.CPU_DEVICE, META.priority + 2)
        self.layout = layout

    def runner(self, primitive: Primitive, operands: Sequence[Any], targets: Sequence[Any] | None) -> NoReturn:
        raise NotImplementedError(f"{primitive.name}: not implemented for {self.layout} tensors. Use to_dense() first.")


_PLACES = {layout: _SparsePlace(layout) for layout in (COO, CSR, CSC)}
_NO_MEMORY = None, 0


class SparseTensor(Tensor):
    """A tensor that stores only some of its elements. The others are zero."""

    __slots__ = ("_pattern", "_stored", "_says_coalesced", "_is_transformed")
    __torch_function__ = staticmethod(disabled_torch_function)
    _has_sparse_rules = True

    _pattern: Pattern
    _stored: Tensor
    """The values, without a history: that is this tensor's."""
    _says_coalesced: bool
    """What `is_coalesced` answers. A program may set it, so computations ask the pattern instead."""
    _is_transformed: bool
    """Whether `vmap` maps the values, or `jvp` has a tangent for them. They then keep that, and their history."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> SparseTensor:
        raise TypeError("make a sparse tensor with sparse_coo_tensor, sparse_csr_tensor or to_sparse.")

    @property
    def is_sparse(self) -> bool:  # type: ignore[override]
        return self._pattern.layout is COO

    @property
    def is_sparse_csr(self) -> bool:  # type: ignore[override]
        return self._pattern.layout is CSR

    def _become(self, other: Tensor) -> None:
        if not isinstance(other, SparseTensor):
            raise RuntimeError("a sparse tensor cannot take the data of a dense one.")
        self._pattern, self._stored, self._says_coalesced = other._pattern, other._stored, other._says_coalesced
        self._type, self._counter, self._is_transformed = other._type, other._counter, other._is_transformed

    def _without_history(self) -> SparseTensor:
        if self._is_transformed:
            return assemble(self._pattern, self._stored.detach(), is_coalesced=self._says_coalesced)
        return _bare(self._pattern, self._stored, self._says_coalesced)

    def _with_class(self, cls: type[Tensor]) -> NoReturn:
        raise unsupported(cls.__name__, self)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        state = self.layout, tuple(self.shape), self._pattern.arrays, self._stored, self._says_coalesced
        return _rebuild_sparse, (PICKLE_VERSION, *state, self.requires_grad), user_attributes(self) or None

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if not self.is_leaf:
            raise RuntimeError("only leaf tensors support deepcopy. Use detach() or clone().")
        memo[id(self)] = twin = self.detach().clone().requires_grad_(self.requires_grad)
        vars(twin).update(copy.deepcopy(user_attributes(self), memo))
        twin._grad = copy.deepcopy(self._grad, memo)
        return twin


def _rebuild_sparse(
    version: int,
    layout: devices.layout,
    shape: Sequence[int],
    arrays: Sequence[Tensor],
    values: Tensor,
    is_coalesced: bool,
    requires_grad: bool,
) -> Tensor:
    """Stored pickles name this function, so it must stay here and keep reading every version."""
    if version > PICKLE_VERSION:
        raise RuntimeError(f"this tensor was pickled in format {version}, by a newer evenflame. Upgrade to read it.")
    pattern = Pattern(layout, shape[: len(shape) - values.ndim + 1], arrays)
    return _bare(pattern, values, is_coalesced).requires_grad_(requires_grad)


def _bare(pattern: Pattern, values: Tensor, says_coalesced: bool) -> SparseTensor:
    shape = *pattern.shape, *values.shape[1:]
    type = tensor_type(values.dtype, shape, (0,) * len(shape), _PLACES[pattern.layout])
    x = make_tensor(Storage(0, _NO_MEMORY), 0, type)._with_class(SparseTensor)
    x._pattern, x._stored, x._says_coalesced, x._counter = pattern, values, says_coalesced, values._counter
    x._is_transformed = False
    return x


class SparseBackward(Node):
    __slots__ = ("rules",)

    def __init__(self, result: Tensor, sources: Sequence[Tensor], rules: Sequence[Callable[[Tensor], Tensor]]) -> None:
        super().__init__([edge_of(source) for source in sources], (result._type,))
        self.rules = rules

    def backward(self, grads: Gradients, needs: Sequence[bool]) -> Gradients:
        (grad,) = grads
        return [
            rule(grad) if needed and grad is not None else None for rule, needed in zip(self.rules, needs, strict=True)
        ]


def with_gradients(result: Any, *sources: tuple[Tensor, Callable[[Tensor], Tensor]]) -> Any:
    """Give `result`, which has no history, one in which each source's gradient is a function of its own."""
    tensors, rules = zip(*sources, strict=True)
    if modes.grad and any(x.requires_grad for x in tensors):
        attach(result, SparseBackward(result, tensors, rules), 0)
    return result


def assemble(pattern: Pattern, values: Tensor, *, is_coalesced: bool = False) -> SparseTensor:
    """The caller vouches that `values` has a row for each of the pattern's entries."""
    is_transformed = any(level.parts(values) for level in modes.stack.transforms)
    if values._type.place is not CPU and not is_transformed:
        raise NotImplementedError("the values of a sparse tensor must be a plain tensor on the CPU.")
    result = _bare(pattern, values if is_transformed else unattached(values), is_coalesced)
    result._is_transformed = is_transformed
    with_gradients(result, (values, lambda grad: values_at(grad, pattern)))
    return result


def stored_values(x: SparseTensor) -> Tensor:
    """The values as they lie. Where the entries have duplicates, the caller must use only their sum."""
    if x._is_transformed:
        return x._stored
    pattern = x._pattern

    def backward(grad: Tensor) -> Tensor:
        if pattern.is_canonical():
            return assemble(pattern, grad, is_coalesced=True)
        merging = pattern.merging(pattern.layout)
        return assemble(merging.pattern, grad.index_select(0, merging.firsts), is_coalesced=True)

    values: Tensor = with_gradients(unattached(x._stored), (x, backward))
    return values


def entries(x: SparseTensor, layout: devices.layout | None = None) -> tuple[Pattern, Tensor]:
    """One entry for each place, in the order of `layout`. Duplicates are added from first to last."""
    pattern, values = x._pattern, stored_values(x)
    if layout in (None, pattern.layout) and pattern.is_canonical():
        return pattern, values
    merged, destinations, firsts = pattern.merging(layout or pattern.layout)
    if merged.count == pattern.count:
        return merged, values.index_select(0, firsts)
    return merged, values.new_zeros(merged.count, *values.shape[1:]).index_add(0, destinations, values)


def as_rows(dense: Tensor, sparse_dims: int) -> Tensor:
    """A dense tensor with its first dimensions flattened into one, which `Pattern.positions` indexes."""
    return dense.flatten(0, sparse_dims - 1) if sparse_dims else dense.unsqueeze(0)


def values_at(x: Tensor, pattern: Pattern) -> Tensor:
    """The elements of a dense or sparse tensor at a pattern's entries."""
    if isinstance(x, SparseTensor) and len(x._pattern.shape) != len(pattern.shape):
        x = x.to_dense()
    if not isinstance(x, SparseTensor):
        dims = len(pattern.shape)
        if x.is_contiguous() or dims < 2:
            return as_rows(x, dims).index_select(0, pattern.positions())
        values: Tensor = x[tuple(pattern.coordinates())]  # An expanded tensor may be far too large to flatten.
        return values
    own, values = entries(x)
    if own is pattern:
        return values
    padding = values.new_zeros(1, *values.shape[1:])
    return ops.cat([values, padding]).index_select(0, own.find(pattern))
