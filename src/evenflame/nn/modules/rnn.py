"""Recurrent layers."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from evenflame._core.modes import modes
from evenflame._core.operators import ops
from evenflame._core.purity import pure, pure_method
from evenflame._core.tensor import Tensor
from evenflame._kernels.recurrent import CELLS, Weights
from evenflame.nn.modules._rnn_base import Recurrent, elman_mode
from evenflame.nn.modules._rnn_cells import GRUCell, LSTMCell, RNNCell, RNNCellBase
from evenflame.nn.utils.rnn import PackedSequence, _batch_of

__all__ = ["GRU", "GRUCell", "LSTM", "LSTMCell", "RNN", "RNNBase", "RNNCell", "RNNCellBase"]


@pure_method
class RNNBase(Recurrent):
    """What RNN, GRU and LSTM share.

    Each is called as `output, state = layer(input, state)`. With L steps, a batch of N, and D = 2 if
    `bidirectional` and 1 if not:

        input   (L, N, input_size), or (N, L, input_size) if `batch_first`, or (L, input_size), or a PackedSequence
        output  the last layer's h[t] for every t, laid out as `input` is, with D * hidden_size features
        state   (D * num_layers, N, hidden_size), without N if `input` has none. Zeros if it is not given.

    Layer 0 reads the input. Each later layer l reads the output of the one below, times a mask:

        x[l][t] = h[l-1][t] * mask[l-1][t]

    In training each element of the mask is 0 with probability `dropout`, and otherwise `1 / (1 - dropout)`. Outside
    training it is 1. There is no mask after the last layer, and none on the state that passes from step to step.
    A second direction runs from the last step to the first, with parameters whose names end in `_reverse`, and its
    h[t] is joined on after the first direction's.

    A sequence gives the same bits alone, in any batch, packed, or fed one step at a time.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        _check_settings(mode, input_size, hidden_size, num_layers, dropout, proj_size)
        self.mode, self.input_size, self.hidden_size, self.num_layers = mode, input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        for depth, suffixes in enumerate(self._suffixes()):
            features = len(suffixes) * (proj_size or hidden_size) if depth else input_size
            for suffix in suffixes:
                self._add_weights(suffix, features, proj_size, device=device, dtype=dtype)
        self.flatten_parameters()
        self.reset_parameters()

    def _suffixes(self) -> list[list[str]]:
        directions = ("", "_reverse") if self.bidirectional else ("",)
        return [[f"_l{depth}{direction}" for direction in directions] for depth in range(self.num_layers)]

    def _layers(self) -> list[list[Weights]]:
        return [[self._weights(suffix, self.proj_size > 0) for suffix in layer] for layer in self._suffixes()]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each direction of each layer."""
        return [[x for x in weights if x is not None] for layer in self._layers() for weights in layer]

    def flatten_parameters(self) -> None:
        """Do nothing: on a CPU, parameters need not lie side by side."""

    @property
    def _all_weights(self) -> list[list[str]]:
        suffixes = [suffix for layer in self._suffixes() for suffix in layer]
        return [self._weight_names(suffix, self.proj_size > 0) for suffix in suffixes]

    @property
    def _flat_weights_names(self) -> list[str]:
        return [name for names in self._all_weights for name in names]

    @property
    def _flat_weights(self) -> list[Tensor]:
        return [x for weights in self.all_weights for x in weights]

    def check_input(self, input: Tensor, batch_sizes: Tensor | None) -> None:
        if input.ndim != (3 if batch_sizes is None else 2) or input.shape[-1] != self.input_size:
            raise RuntimeError(
                f"{type(self).__name__}: input_size is {self.input_size}, but the input has shape {list(input.shape)}."
            )

    def get_expected_hidden_size(self, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, int, int]:
        batch = input.shape[0 if self.batch_first else 1] if batch_sizes is None else _batch_of(batch_sizes)
        return self.num_layers * (2 if self.bidirectional else 1), batch, self.proj_size or self.hidden_size

    def _state_shapes(self, input: Tensor, batch_sizes: Tensor | None) -> list[tuple[int, int, int]]:
        return [self.get_expected_hidden_size(input, batch_sizes)]

    def check_hidden_size(
        self, hx: Tensor, expected_hidden_size: tuple[int, int, int], msg: str = "Expected hidden size {}, got {}"
    ) -> None:
        if hx.shape != expected_hidden_size:
            raise RuntimeError(f"{type(self).__name__}: {msg.format(expected_hidden_size, list(hx.shape))}.")

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        self.check_input(input, batch_sizes)
        states, shapes = _listed(hidden), self._state_shapes(input, batch_sizes)
        if len(states) != len(shapes):
            raise RuntimeError(
                f"{type(self).__name__}: the input needs states of shapes {shapes}, but got {len(states)}."
            )
        for state, shape in zip(states, shapes, strict=True):
            self.check_hidden_size(state, shape)

    def permute_hidden(self, hx: Any, permutation: Tensor | None) -> Any:
        return hx if permutation is None else _joined([x.index_select(1, permutation) for x in _listed(hx)])

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        if isinstance(input, PackedSequence):
            hx = self._checked_state(input.data, hx, input.batch_sizes)
            output, hx = self._run(input.data, input.batch_sizes, self.permute_hidden(hx, input.sorted_indices))
            return input._replace(data=output), self.permute_hidden(hx, input.unsorted_indices)
        if input.ndim not in (2, 3):
            raise ValueError(f"{type(self).__name__}: expected 2 or 3 dimensions, but got shape {list(input.shape)}.")
        if is_unbatched := input.ndim == 2:
            input = input.unsqueeze(0 if self.batch_first else 1)
            hx = None if hx is None else _joined([state.unsqueeze(1) for state in _listed(hx)])
        hx = self._checked_state(input, hx, None)
        output, hx = self._run(input.transpose(0, 1) if self.batch_first else input, None, hx)
        if is_unbatched:
            output, hx = output.squeeze(1), _joined([state.squeeze(1) for state in _listed(hx)])
        elif self.batch_first:
            output = output.transpose(0, 1)
        return output, self.permute_hidden(hx, None)

    def _checked_state(self, input: Tensor, hx: Any, batch_sizes: Tensor | None) -> Any:
        if hx is None:
            hx = _joined([input.new_zeros(shape) for shape in self._state_shapes(input, batch_sizes)])
        self.check_forward_args(input, hx, batch_sizes)
        return hx

    def _run(self, input: Tensor, batch_sizes: Any, hx: Any) -> tuple[Tensor, Any]:
        layers = self._layers()
        if input.dtype is not (dtype := layers[0][0].input.dtype) and modes.autocast is None:
            raise ValueError(f"{type(self).__name__}: the weights are {dtype}, but the input is {input.dtype}.")
        parameters = [x for layer in layers for weights in layer for x in weights if x is not None]
        settings = self.bias, self.num_layers, self.dropout, self.training, self.bidirectional
        run = getattr(ops, self.mode.lower())
        if batch_sizes is None:
            output, *states = run(input, hx, parameters, *settings, False)
        else:
            output, *states = run(input, batch_sizes, hx, parameters, *settings)
        return output, _joined(states)

    def extra_repr(self) -> str:
        return self._describe(proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False)


@pure
def _listed(hx: Any) -> Sequence[Tensor]:
    return [hx] if isinstance(hx, Tensor) else hx


@pure
def _joined(states: Sequence[Tensor]) -> Any:
    return states[0] if len(states) == 1 else tuple(states)


def _check_settings(
    mode: str, input_size: int, hidden_size: int, num_layers: int, dropout: Any, proj_size: int
) -> None:
    if mode not in CELLS:
        raise ValueError(f"mode must be one of {', '.join(CELLS)}, but got {mode!r}.")
    for name, size in (("input_size", input_size), ("hidden_size", hidden_size), ("num_layers", num_layers)):
        if not isinstance(size, numbers.Integral):
            raise TypeError(f"{name} must be an int, but got {type(size).__name__}.")
        if size <= 0:
            raise ValueError(f"{name} must be greater than zero, but got {size}.")
    if isinstance(dropout, bool) or not isinstance(dropout, numbers.Real) or not 0 <= float(dropout) <= 1:
        raise ValueError(f"dropout must be a probability between 0 and 1, but got {dropout!r}.")
    if proj_size and mode != "LSTM":
        raise ValueError("proj_size is supported only by LSTM.")
    if not 0 <= proj_size < hidden_size:
        raise ValueError(f"proj_size must be from 0 to below hidden_size ({hidden_size}), but got {proj_size}.")
    if dropout and num_layers == 1:
        warnings.warn(f"dropout={dropout} acts between layers, so it does nothing with num_layers=1.", stacklevel=4)


class RNN(RNNBase):
    """Elman's network. Each layer l computes, with relu in place of tanh if that is the `nonlinearity`:

        x = input[t] if l == 0 else h[l-1][t] * mask[l-1][t]
        h[l][t] = tanh(W_ih @ x + b_ih + W_hh @ h[l][t-1] + b_hh)

    W_ih is `weight_ih_l{l}`, and so on. RNNBase describes the mask, the shapes and the other arguments.

    Args:
        input_size: the features of each step of the input.
        hidden_size: the features of the state.
        num_layers: how many layers are stacked.
        nonlinearity: "tanh" or "relu".
        bias: whether to add learnt biases.
        batch_first: whether input and output are `(N, L, features)`, and not `(L, N, features)`.
        dropout: the probability of dropout between layers.
        bidirectional: whether a second set of layers runs from the last step to the first.

    Shape:
        From `(L, N, input_size)` to an output of `(L, N, D * hidden_size)` and a state of
        `(D * num_layers, N, hidden_size)`, where D is 2 if `bidirectional` and else 1.

    Example:
        >>> output, h = nn.RNN(10, 20, num_layers=2)(ef.randn(5, 3, 10))
        >>> output.shape, h.shape
        (torch.Size([5, 3, 20]), torch.Size([2, 3, 20]))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(elman_mode(nonlinearity), input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class GRU(RNNBase):
    """Gated recurrent units. Each layer l computes:

        x = input[t] if l == 0 else h[l-1][t] * mask[l-1][t]
        r = sigmoid(W_ir @ x + b_ir + W_hr @ h[l][t-1] + b_hr)
        z = sigmoid(W_iz @ x + b_iz + W_hz @ h[l][t-1] + b_hz)
        n = tanh(W_in @ x + b_in + r * (W_hn @ h[l][t-1] + b_hn))
        h[l][t] = (1 - z) * n + z * h[l][t-1]

    `weight_ih_l{l}` stacks W_ir, W_iz and W_in, and the other parameters have the same order.
    RNNBase describes the mask, the shapes and the arguments.

    Args:
        input_size: the features of each step of the input.
        hidden_size: the features of the state.
        num_layers: how many layers are stacked.
        bias: whether to add learnt biases.
        batch_first: whether input and output are `(N, L, features)`, and not `(L, N, features)`.
        dropout: the probability of dropout between layers.
        bidirectional: whether a second set of layers runs from the last step to the first.

    Shape:
        From `(L, N, input_size)` to an output of `(L, N, D * hidden_size)` and a state of
        `(D * num_layers, N, hidden_size)`, where D is 2 if `bidirectional` and else 1.

    Example:
        >>> output, h = nn.GRU(10, 20, num_layers=2)(ef.randn(5, 3, 10))
        >>> output.shape, h.shape
        (torch.Size([5, 3, 20]), torch.Size([2, 3, 20]))
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            input_size: int,
            hidden_size: int,
            num_layers: int = 1,
            bias: bool = True,
            batch_first: bool = False,
            dropout: float = 0.0,
            bidirectional: bool = False,
            device: Any = None,
            dtype: Any = None,
        ) -> None: ...

    else:

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__("GRU", *args, **kwargs)


@pure_method
class LSTM(RNNBase):
    """Long short-term memory. The state is a pair, (h, c). Each layer l computes:

        x = input[t] if l == 0 else h[l-1][t] * mask[l-1][t]
        i = sigmoid(W_ii @ x + b_ii + W_hi @ h[l][t-1] + b_hi)
        f = sigmoid(W_if @ x + b_if + W_hf @ h[l][t-1] + b_hf)
        g = tanh(W_ig @ x + b_ig + W_hg @ h[l][t-1] + b_hg)
        o = sigmoid(W_io @ x + b_io + W_ho @ h[l][t-1] + b_ho)
        c[l][t] = f * c[l][t-1] + i * g
        m = o * tanh(c[l][t])
        h[l][t] = W_hr @ m if proj_size else m

    `weight_ih_l{l}` stacks W_ii, W_if, W_ig and W_io, and the other parameters have the same order. W_hr is
    `weight_hr_l{l}`, and with it h has `proj_size` features. RNNBase describes the mask, the shapes and the arguments.

    Args:
        input_size: the features of each step of the input.
        hidden_size: the features of the state.
        num_layers: how many layers are stacked.
        bias: whether to add learnt biases.
        batch_first: whether input and output are `(N, L, features)`, and not `(L, N, features)`.
        dropout: the probability of dropout between layers.
        bidirectional: whether a second set of layers runs from the last step to the first.
        proj_size: if not 0, the size that h is projected to.

    Shape:
        From `(L, N, input_size)` to an output of `(L, N, D * hidden_size)` and a state of
        `(D * num_layers, N, hidden_size)`, where D is 2 if `bidirectional` and else 1.

    Example:
        >>> output, (h, c) = nn.LSTM(10, 20, num_layers=2)(ef.randn(5, 3, 10))
        >>> output.shape, c.shape
        (torch.Size([5, 3, 20]), torch.Size([2, 3, 20]))
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            input_size: int,
            hidden_size: int,
            num_layers: int = 1,
            bias: bool = True,
            batch_first: bool = False,
            dropout: float = 0.0,
            bidirectional: bool = False,
            proj_size: int = 0,
            device: Any = None,
            dtype: Any = None,
        ) -> None: ...

    else:

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__("LSTM", *args, **kwargs)

    def get_expected_cell_size(self, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, int, int]:
        return *self.get_expected_hidden_size(input, batch_sizes)[:2], self.hidden_size

    def _state_shapes(self, input: Tensor, batch_sizes: Tensor | None) -> list[tuple[int, int, int]]:
        return [self.get_expected_hidden_size(input, batch_sizes), self.get_expected_cell_size(input, batch_sizes)]
