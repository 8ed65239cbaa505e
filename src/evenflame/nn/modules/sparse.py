"""Tables of learned vectors."""

from __future__ import annotations

from typing import Any, Self

from evenflame._core.grad_mode import no_grad
from evenflame._core.operators import ops
from evenflame._core.purity import pure_method
from evenflame._core.tensor import Tensor
from evenflame._ops.embedding import padding_row
from evenflame.nn import functional as F
from evenflame.nn import init
from evenflame.nn.modules.module import Module
from evenflame.nn.parameter import Parameter

__all__ = ["Embedding", "EmbeddingBag"]


@pure_method
class _Table(Module):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        name, shape = type(self).__name__, (num_embeddings, embedding_dim)
        if _weight is not None and _weight.shape != shape:
            raise AssertionError(f"{name}: expected a weight of shape {list(shape)}, but got {list(_weight.shape)}.")
        self.num_embeddings, self.embedding_dim = shape
        self.padding_idx, self.max_norm = padding_row(name, padding_idx, num_embeddings), max_norm
        self.norm_type, self.scale_grad_by_freq, self.sparse = norm_type, scale_grad_by_freq, sparse
        weight = ops.empty(shape, device=device, dtype=dtype) if _weight is None else _weight
        self.weight = Parameter(weight, requires_grad=not _freeze)
        if _weight is None:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            with no_grad():
                self.weight[self.padding_idx].zero_()

    def _options(self, *more: str) -> dict[str, Any]:
        names = "padding_idx", "max_norm", "norm_type", "scale_grad_by_freq", "sparse", *more
        return {name: getattr(self, name) for name in names}

    def extra_repr(self) -> str:
        unusual = [
            f", {name}={value}"
            for name, value in self._options().items()
            if value is not None and value is not False and (name, value) != ("norm_type", 2)
        ]
        return f"{self.num_embeddings}, {self.embedding_dim}{''.join(unusual)}"


def _table_shape(embeddings: Tensor) -> tuple[int, int]:
    if embeddings.ndim != 2:
        raise AssertionError(f"from_pretrained: embeddings must have 2 dimensions, but got {list(embeddings.shape)}.")
    return embeddings.shape[0], embeddings.shape[1]


class Embedding(_Table):
    """`weight[input]`, from indices (*) to (*, embedding_dim). Row `padding_idx` starts as zero and does not learn.

    Args:
        num_embeddings: the number of rows.
        embedding_dim: the size of each.
        padding_idx: a row that gets no gradient.
        max_norm: rows that are used are shortened to this norm, in place.
        norm_type: the order of that norm.
        scale_grad_by_freq: divide each row's gradient by how often the batch uses it.
        sparse: make the gradient a sparse tensor, for `SparseAdam`, `SGD` or `Adagrad`.

    Example:
        >>> nn.Embedding(100, 8)(ef.tensor([[1, 5, 7], [2, 0, 0]])).shape
        torch.Size([2, 3, 8])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """Make a layer that shares the memory of `embeddings`."""
        rows, width = _table_shape(embeddings)
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        return cls(rows, width, *options, _weight=embeddings, _freeze=freeze)


class EmbeddingBag(_Table):
    """The "sum", "mean" or "max" of the rows in each bag: a row of the input, or a stretch between offsets.

    Args:
        num_embeddings: the number of rows.
        embedding_dim: the size of each.
        max_norm: rows that are used are shortened to this norm, in place.
        norm_type: the order of that norm.
        scale_grad_by_freq: divide each row's gradient by how often the batch uses it.
        mode: "sum", "mean" or "max".
        sparse: make the gradient a sparse tensor, for `SparseAdam`, `SGD` or `Adagrad`.
        include_last_offset: whether `offsets` ends with the end of the last bag.
        padding_idx: an index that belongs to no bag.

    Shape:
        From indices `(bags, length)`, or `(total,)` with `offsets` of `(bags,)`, to `(bags, embedding_dim)`.

    Example:
        >>> nn.EmbeddingBag(100, 8)(ef.tensor([1, 5, 7, 2]), offsets=ef.tensor([0, 3])).shape
        torch.Size([2, 8])
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        super().__init__(num_embeddings, embedding_dim, *options, _weight, device=device, dtype=dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        options = self._options("mode", "include_last_offset")
        return F.embedding_bag(input, self.weight, offsets, per_sample_weights=per_sample_weights, **options)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """Make a layer that shares the memory of `embeddings`."""
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse, embeddings, include_last_offset, padding_idx
        rows, width = _table_shape(embeddings)
        return cls(rows, width, *options).requires_grad_(not freeze)
