"""RNN, GRU and LSTM: on our recurrent kernels where those have the arithmetic, and otherwise step by step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import evenflame as ef
from evenflame import Tensor
from evenflame._kernels.recurrent import Weights
from evenflame._ops.recurrent.layers import run_layers
from evenflame.nn import functional as F
from evenflame.onnx._operators import retired
from evenflame.onnx._operators.indexing import reverse_sequence
from evenflame.onnx._operators.registry import TRANSLATIONS, choice, translates

State = Sequence[Tensor]
Activation = Callable[[Tensor], Tensor]
Linear = Callable[[Tensor, Tensor, Tensor], Tensor]

_USUAL_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
GATE_ORDERS = {"RNN": (0,), "GRU": (1, 0, 2), "LSTM": (0, 2, 3, 1)}
"""Where ONNX keeps each of our gates."""


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    ops = ("Relu", "Tanh", "Sigmoid", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Elu", "Softsign", "Softplus")
    functions = {op: TRANSLATIONS[op].function for op in ops} | {
        "Affine": retired.affine,
        "ScaledTanh": retired.scaled_tanh,
    }
    unused, bound = {"alpha": list(alphas), "beta": list(betas)}, list[Activation]()
    for name in names:
        function = choice("activations", name.lower(), {op.lower(): value for op, value in functions.items()})
        taken = {key: unused[key].pop(0) for key in function.__kwdefaults__ or () if unused[key]}
        bound.append(functools.partial(function, **taken))
    return bound


def _clipped(activation: Activation, limit: float | None) -> Activation:
    return activation if limit is None else lambda x: activation(x.clamp(-limit, limit))


def _step(
    op: str,
    x: Tensor,
    state: State,
    r: Tensor,
    bias: Tensor,
    peepholes: Any,
    f: Sequence[Activation],
    variant: int,
    linear: Linear,
) -> State:
    """`x` is the input's share of the gates. `variant` is linear_before_reset or input_forget."""
    h = state[0]
    if op == "RNN":
        return (f[0](x + linear(h, r, bias)),)
    if op == "GRU":
        (xz, xr, xh), (hz, hr, hh) = x.chunk(3, -1), linear(h, r, bias).chunk(3, -1)
        update, reset = f[0](xz + hz), f[0](xr + hr)
        candidate = f[1](xh + (reset * hh if variant else linear(reset * h, r.chunk(3)[2], bias.chunk(3)[2])))
        return ((1 - update) * candidate + update * h,)
    c, (pi, po, pf) = state[1], (0, 0, 0) if peepholes is None else peepholes.chunk(3)
    gi, go, gf, gc = (x + linear(h, r, bias)).chunk(4, -1)
    admit = f[0](gi + pi * c)
    c = (1 - admit if variant else f[0](gf + pf * c)) * c + admit * f[1](gc)
    return f[0](go + po * c) * f[2](c), c


def _by_steps(x: Tensor, state: State, step: Callable[..., State], lengths: Tensor | None) -> tuple[Tensor, State]:
    rows = []
    for time, gates in enumerate(x.unbind()):
        new = step(gates, state)
        if lengths is None:
            state = new
            rows.append(new[0])
        else:
            live = lengths[:, None] > time
            state = [ef.where(live, after, before) for after, before in zip(new, state, strict=True)]
            rows.append(ef.where(live, new[0], 0))
    return ef.stack(rows), state


def _by_kernel(op: str, x: Tensor, state: State, parameters: Sequence[Tensor]) -> tuple[Tensor, State]:
    order = GATE_ORDERS[op]
    ours = [ef.cat([p.chunk(len(order))[gate] for gate in order]) for p in parameters]
    mode, start = "RNN_TANH" if op == "RNN" else op, [part[None] for part in state]
    y, last = run_layers(mode, x, None, start, [[Weights._make((*ours, None))]], 0.0)
    return y, [part[0] for part in last]


def recur(
    op: str,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: Tensor | None,
    starts: Sequence[Tensor | None],
    peepholes: Tensor | None,
    variant: int,
    products: Sequence[tuple[Linear, Linear]] | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    """`products` replace `linear` for the input and for the state, in each direction."""
    ways = choice("direction", direction, {"forward": [False], "reverse": [True], "bidirectional": [False, True]})
    if hidden_size not in (None, r.shape[2]):
        raise ValueError(f"hidden_size is {hidden_size}, but R has shape {list(r.shape)}.")
    if layout:
        x, starts = x.transpose(0, 1), [None if start is None else start.transpose(0, 1) for start in starts]
    usual = _USUAL_ACTIVATIONS[op]
    names = tuple(activations) or usual * len(ways)
    functions = _activations(names, activation_alpha, activation_beta)
    plain = (
        names == usual * len(ways)
        and variant == (op == "GRU")
        and all(v is None for v in (clip, lengths, peepholes, products))
    )
    outputs, states = [], []
    for way, backward in enumerate(ways):
        state: State = [x.new_zeros(x.shape[1], r.shape[2]) if start is None else start[way] for start in starts]
        input_bias, hidden_bias = (w.new_zeros(2 * w.shape[1]) if b is None else b[way]).chunk(2)
        sequence = _reversed(x, lengths) if backward else x
        if plain:
            y, state = _by_kernel(op, sequence, state, [w[way], r[way], input_bias, hidden_bias])
        else:
            f = functions[way * len(usual) : (way + 1) * len(usual)]
            f[:2] = [_clipped(function, clip) for function in f[:2]]
            own = None if peepholes is None else peepholes[way]
            of_input, of_state = (F.linear, F.linear) if products is None else products[way]
            step = functools.partial(
                _step, op, r=r[way], bias=hidden_bias, peepholes=own, f=f, variant=variant, linear=of_state
            )
            y, state = _by_steps(of_input(sequence, w[way], input_bias), state, step, lengths)
        if lengths is not None:  # As in ONNX Runtime, an empty sequence ends in zeros. The standard does not say.
            state = [part.where(lengths[:, None] > 0, 0) for part in state]
        outputs.append(_reversed(y, lengths) if backward else y)
        states.append(state)
    y, lasts = ef.stack(outputs, 1), [ef.stack(parts) for parts in zip(*states, strict=True)]
    return (y.permute(2, 0, 1, 3), *(last.transpose(0, 1) for last in lasts)) if layout else (y, *lasts)


def _reversed(x: Tensor, lengths: Tensor | None) -> Tensor:
    return x.flip(0) if lengths is None else reverse_sequence(x, lengths)


@translates("RNN")
def rnn(x: Tensor, w: Tensor, r: Tensor, b: Any = None, lengths: Any = None, h: Any = None, **options: Any) -> State:
    return recur("RNN", x, w, r, b, lengths, [h], None, 0, **options)


@translates("GRU")
def gru(x: Tensor, w: Tensor, r: Tensor, b: Any = None, lengths: Any = None, h: Any = None, **options: Any) -> State:
    return recur("GRU", x, w, r, b, lengths, [h], None, options.pop("linear_before_reset", 0), **options)


@translates("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Any = None,
    lengths: Any = None,
    h: Any = None,
    c: Any = None,
    peepholes: Any = None,
    **options: Any,
) -> State:
    return recur("LSTM", x, w, r, b, lengths, [h, c], peepholes, options.pop("input_forget", 0), **options)
