"""Looking rows up in a table."""

from __future__ import annotations

from evenflame._codegen.symbolic import sym_int, sym_max
from evenflame._core import dtypes
from evenflame._core.modes import modes
from evenflame._core.operators import operator, ops, overridable
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU
from evenflame._ops.assertions import Assert
from evenflame._ops.bags import BagSums, BagWinners
from evenflame._ops.direct_gathers import looked_up
from evenflame._ops.eager import is_eager
from evenflame._ops.factories import indicator
from evenflame._ops.gathering import CheckedIndex, Gather, Scatter
from evenflame._ops.losses.base import WEIGHTED
from evenflame._ops.pointwise import Pointwise
from evenflame._ops.scattering import spread
from evenflame._ops.sparse.construction import rows_with_sparse_gradient
from evenflame._ops.views import reshaped_result

SCALE_GRADIENT = Pointwise("scale_gradient", lambda x, factor: x, lambda grad, factor: WEIGHTED(grad, factor), None)


def padding_row(name: str, padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise AssertionError(f"{name}: padding_idx must be within the {rows} embeddings, but got {padding_idx}.")
    return None if padding_idx is None else padding_idx % rows


def _limit_norms(name: str, weight: Tensor, index: Tensor, max_norm: float, norm_type: float) -> None:
    weight = weight.detach()  # The change is hidden from forward mode as well as from the backward pass.
    places = spread(name, index, weight, 0)
    rows = Gather(name, 0)(weight, places).renorm(norm_type, 0, max_norm)
    Scatter(name, 0, "replace")(weight, places, rows, out=weight)


def _rows(
    name: str,
    weight: Tensor,
    index: Tensor,
    padding: int | None,
    max_norm: float | None,
    norm_type: float,
    scale_grad_by_freq: bool,
    sparse: bool,
) -> Tensor:
    """The rows that a vector lists."""
    if weight.ndim != 2:
        raise RuntimeError(f"{name}: weight must have 2 dimensions, but has shape {list(weight.shape)}.")
    learns = weight._may_be_differentiated()
    if sparse and learns and scale_grad_by_freq:
        raise RuntimeError(f"{name}: scale_grad_by_freq is not supported with sparse gradients.")
    if max_norm is not None:
        _limit_norms(name, weight, index, max_norm, norm_type)
    if sparse and learns and weight._type.place is CPU and not modes.stack.transforms:
        rows = Gather(name, 0)(weight.detach(), spread(name, index, weight, 0))
        return rows_with_sparse_gradient(weight, index, rows, padding)
    rows = Gather(name, 0)(weight, spread(name, index, weight, 0))
    if not learns or (padding is None and not scale_grad_by_freq):
        return rows
    factor = rows.new_ones(index.shape) if padding is None else (index != padding).to(rows.dtype)
    if scale_grad_by_freq:
        counts = index.new_zeros(len(weight)).index_add(0, index, ops.ones_like(index))
        factor = factor / counts.index_select(0, index)
    return SCALE_GRADIENT(rows, factor.unsqueeze(1))


@overridable
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Return `weight[input]`. Row `padding_idx` gets no gradient, and `max_norm` shortens the rows used, in place.

    Args:
        input: indices, of any shape.
        weight: `(rows, size)`.
        sparse: make the gradient a sparse tensor, for `SparseAdam`, `SGD` or `Adagrad`.

    Example:
        >>> F.embedding(ef.tensor([2, 0]), ef.eye(3))
        tensor([[0., 0., 1.],
                [1., 0., 0.]])
    """
    padding = None if padding_idx is None else padding_row("embedding", padding_idx, len(weight))
    if max_norm is None and weight.ndim == 2 and (rows := looked_up(weight, input)) is not None:
        return rows
    rows = _rows("embedding", weight, input.reshape(-1), padding, max_norm, norm_type, scale_grad_by_freq, sparse)
    return reshaped_result(rows, (*input.shape, weight.shape[1]))


def _bag_numbers(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """Each entry's bag, and how many bags there are. An entry past the last offset is in one more bag."""
    if input.ndim == 2:
        if offsets is not None:
            raise ValueError("embedding_bag: each row of a 2-d input is a bag, so offsets must be None.")
        return ops.arange(len(input), device=input.device).unsqueeze(1).expand(input.shape).flatten(), len(input)
    if input.ndim != 1 or offsets is None or offsets.ndim != 1:
        raise ValueError(f"embedding_bag: expected a 2-d input, or a 1-d one with 1-d offsets, but got {input._type}.")
    if offsets.is_floating_point() or len(offsets) < include_last_offset:
        raise RuntimeError(f"embedding_bag: {offsets._type} cannot be the offsets of bags.")
    if not len(offsets):
        return input.new_zeros(input.shape, dtype=dtypes.int64), 0
    ordered = (offsets >= ops.cat([offsets[:1], offsets[:-1]])) & (offsets <= len(input)) & (offsets[0] == 0)
    Assert("embedding_bag: offsets must start at 0, never fall, and lie within the input.")(ordered)
    marks = offsets.new_zeros(len(input) + 1).index_add(0, offsets, ops.ones_like(offsets))
    return marks[:-1].cumsum(0) - 1, len(offsets) - include_last_offset


def _bag_maxima(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """The first of equal maxima gets the gradient, and an empty bag is zero."""
    places, values, past_the_end = spread("embedding_bag", bags, rows, 0), rows.detach(), len(rows)
    best = values.new_zeros(count, rows.shape[1]).scatter_reduce(0, places, values, "amax", include_self=False)
    wins = (values == best.gather(0, places)) | (values != values)
    turns = ops.where(wins, ops.arange(len(rows), device=rows.device).unsqueeze(1), past_the_end)
    winners = turns.new_full(best.shape, past_the_end).scatter_reduce(0, places, turns, "amin")
    return ops.cat([rows, rows.new_zeros(1, rows.shape[1])]).gather(0, winners)


@overridable
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """Return the "sum", "mean" or "max" of each bag's rows, taken in order. `padding_idx` belongs to no bag."""
    name = "embedding_bag"
    if mode not in ("sum", "mean", "max") or (mode == "max" and scale_grad_by_freq):
        raise ValueError(f"{name}: mode must be 'sum', 'mean' or, without scale_grad_by_freq, 'max', but got {mode!r}.")
    if per_sample_weights is not None and per_sample_weights.shape != input.shape:
        raise ValueError(f"{name}: per_sample_weights is {per_sample_weights._type}, but the input is {input._type}.")
    if per_sample_weights is not None and mode != "sum":
        raise NotImplementedError(f"{name}: per_sample_weights needs mode='sum', but got {mode!r}.")
    (bags, count), index = _bag_numbers(input, offsets, include_last_offset), input.reshape(-1)
    padding = padding_row(name, padding_idx, len(weight))
    if padding is not None:
        bags = bags.masked_fill(index == padding, count)
    scales = None if per_sample_weights is None else per_sample_weights.reshape(-1)
    has_plain_gradient = not ((sparse or scale_grad_by_freq) and weight._may_be_differentiated())
    has_one_dtype = weight.is_floating_point() and (scales is None or scales.dtype is weight.dtype)
    if is_eager(weight, index, bags) and has_plain_gradient and has_one_dtype and weight.ndim == 2 and index.numel():
        if max_norm is not None:
            _limit_norms(name, weight, index, max_norm, norm_type)
        if mode == "max":
            winners = BagWinners(count + 1)(weight, index, bags)[:count]
            return weight.gather(0, winners.clamp_min(0)).masked_fill(winners < 0, 0)
        totals = BagSums(count + 1)(weight, index, bags, scales)[:count]
    else:
        rows = _rows(name, weight, index, padding if sparse else None, max_norm, norm_type, scale_grad_by_freq, sparse)
        if mode == "max":
            return _bag_maxima(rows, bags, count + 1)[:count]
        rows = rows if scales is None else rows * scales.unsqueeze(1)
        totals = rows.new_zeros(count + 1, rows.shape[1]).index_add(0, bags, rows)[:count]
    if mode == "sum":
        return totals
    sizes = bags.new_zeros(count + 1).index_add(0, bags, ops.ones_like(bags))[:count, None].clamp_min(1)
    return totals / (sizes.to(totals.dtype) if totals.is_floating_point() else sizes)  # Or each element converts it.


@overridable
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Return a new last dimension that is 1 at each index. By default there is one class more than the greatest.

    Args:
        tensor: int64 classes, of any shape.

    Example:
        >>> F.one_hot(ef.tensor([2, 0]), num_classes=4)
        tensor([[0, 0, 1, 0],
                [1, 0, 0, 0]])
    """
    if tensor.dtype is not dtypes.int64:
        raise RuntimeError(f"one_hot: class indices must be int64, but got {tensor.dtype}.")
    if num_classes == -1:
        if not tensor.numel():
            raise RuntimeError("one_hot: an empty tensor does not tell the number of classes. Pass num_classes.")
        num_classes = sym_max(sym_int(tensor.max()), 0) + 1
    classes = CheckedIndex("one_hot", tensor.ndim, num_classes)(tensor)
    return indicator(classes.unsqueeze(-1), ops.arange(num_classes, device=tensor.device), dtypes.int64)


@operator(method=False, name="embedding")
def _embedding_with_weight_first(
    weight: Tensor, indices: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Tensor:
    """`nn.functional.embedding`, with the arguments in another order. A negative `padding_idx` means none."""
    return embedding(indices, weight, None if padding_idx < 0 else padding_idx, None, 2, scale_grad_by_freq, sparse)
