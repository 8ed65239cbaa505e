"""Single recurrent steps. Each gives the bits of one step of the whole layer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._core.operators import ops
from evenflame._core.purity import pure_method
from evenflame._core.tensor import Tensor
from evenflame._kernels.recurrent import CELLS
from evenflame.nn.modules._rnn_base import Recurrent, elman_mode


@pure_method
class RNNCellBase(Recurrent):
    """From an input of (N, input_size) and a state of (N, hidden_size), zeros if not given, to the next state.

    N may be left out. The parameters are `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh`.
    """

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._add_weights("", input_size, 0, device=device, dtype=dtype)
        if not bias:
            self.register_parameter("bias_ih", None)
            self.register_parameter("bias_hh", None)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        if input.ndim not in (1, 2):
            raise ValueError(f"{type(self).__name__}: expected 1 or 2 dimensions, but got shape {list(input.shape)}.")
        states = self._first_states(hx, input, [(*input.shape[:-1], self.hidden_size)] * CELLS[self.mode].states)
        if input.ndim == 2:
            states = self._step(input, states)
        else:
            states = self._step(input.unsqueeze(0), [x.unsqueeze(0) for x in states])
            states = [state.squeeze(0) for state in states]
        return states[0] if len(states) == 1 else tuple(states)

    def _step(self, input: Tensor, states: Sequence[Tensor]) -> Sequence[Tensor]:
        cell = getattr(ops, f"{self.mode.lower()}_cell")
        result = cell(input, states[0] if len(states) == 1 else tuple(states), *self._weights("")[:4])
        return [result] if len(states) == 1 else result

    def extra_repr(self) -> str:
        return self._describe(bias=True)


class RNNCell(RNNCellBase):
    """One step of one layer of an RNN.

    Args:
        input_size: the features of each step of the input.
        hidden_size: the features of the state.
        bias: whether to add learnt biases.
        nonlinearity: "tanh" or "relu".

    Shape:
        From `([N,] input_size)` and a state of `([N,] hidden_size)`, zeros if it is left out, to the next state.

    Example:
        >>> cell, h = nn.RNNCell(10, 20), None
        >>> for x in ef.randn(5, 3, 10):
        ...     h = cell(x, h)
        >>> h.shape
        torch.Size([3, 20])
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)

    @property
    def mode(self) -> str:  # type: ignore[override]
        return elman_mode(self.nonlinearity)

    def extra_repr(self) -> str:
        return self._describe(bias=True, nonlinearity="tanh")


class GRUCell(RNNCellBase):
    """One step of one layer of a GRU.

    Args:
        input_size: the features of each step of the input.
        hidden_size: the features of the state.
        bias: whether to add learnt biases.

    Shape:
        From `([N,] input_size)` and a state of `([N,] hidden_size)`, zeros if it is left out, to the next state.

    Example:
        >>> cell, h = nn.GRUCell(10, 20), None
        >>> for x in ef.randn(5, 3, 10):
        ...     h = cell(x, h)
        >>> h.shape
        torch.Size([3, 20])
    """

    mode = "GRU"


class LSTMCell(RNNCellBase):
    """One step of one layer of an LSTM. The state is a pair, (h, c).

    Args:
        input_size: the features of each step of the input.
        hidden_size: the features of the state.
        bias: whether to add learnt biases.

    Shape:
        From `([N,] input_size)` and a state of `([N,] hidden_size)`, zeros if it is left out, to the next state.

    Example:
        >>> h, c = nn.LSTMCell(10, 20)(ef.randn(3, 10))
        >>> h.shape
        torch.Size([3, 20])
    """

    mode = "LSTM"
