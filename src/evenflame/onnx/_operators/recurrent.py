"""RNN, GRU and LSTM: on our recurrent kernels where those have the arithmetic, and otherwise step by step.

Steps are taken a few at a time, by a graph that `_recurrences.py` gives the node. So one plan serves every length.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import evenflame as ef
from evenflame import Tensor
from evenflame._kernels.recurrent import Weights
from evenflame._ops.recurrent.layers import run_layers
from evenflame._ops.recurrent.primitives import Recurrence
from evenflame.nn import functional as F
from evenflame.onnx._operators import retired
from evenflame.onnx._operators.indexing import reverse_sequence
from evenflame.onnx._operators.quantized import dynamic_quantize_linear, matmul_integer
from evenflame.onnx._operators.registry import TRANSLATIONS, choice, translates

State = Sequence[Tensor]
Activation = Callable[[Tensor], Tensor]
Linear = Callable[[Tensor, Tensor, Tensor], Tensor]

_USUAL_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
GATE_ORDERS = {"RNN": (0,), "GRU": (1, 0, 2), "LSTM": (0, 2, 3, 1)}
"""Where ONNX keeps each of our gates."""

_STEPS_AT_ONCE = 8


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


def _linear(x: Tensor, weight: Tensor, bias: Tensor, scale: Tensor | None, zero: Tensor | None, way: int) -> Tensor:
    """With a scale for each direction, `weight` holds bytes, and `x` is quantized to match."""
    if scale is None:
        return F.linear(x, weight, bias)
    integers, x_scale, x_zero = dynamic_quantize_linear(x)
    sums = matmul_integer(integers, weight.T, x_zero, None if zero is None else zero[way])
    return sums.float() * (x_scale * scale[way]) + bias


def _biases(b: Tensor | None, way: int, like: Tensor, size: int) -> Sequence[Tensor]:
    """Of the input and of the state."""
    return (like.new_zeros(2 * size) if b is None else b[way]).chunk(2)


@translates("evenflame.RecurrentSteps")
def take_steps(
    gates: Tensor,
    lengths: Tensor | None,
    h: Tensor,
    c: Tensor | None,
    r: Tensor,
    b: Tensor | None,
    peepholes: Tensor | None,
    r_scale: Tensor | None = None,
    r_zero: Tensor | None = None,
    *,
    op: str,
    way: int,
    variant: int,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
) -> State:
    """The outputs and the last states in one direction, given the input's share of the gates at each step."""
    usual = _USUAL_ACTIVATIONS[op]
    f = _activations(activations or usual * (way + 1), activation_alpha, activation_beta)
    f = f[way * len(usual) : (way + 1) * len(usual)]
    f[:2] = [_clipped(function, clip) for function in f[:2]]
    weight, own = r[way] if r_scale is None else r[way].T, None if peepholes is None else peepholes[way]
    _, bias = _biases(b, way, gates, len(weight))
    linear = functools.partial(_linear, scale=r_scale, zero=r_zero, way=way)
    state: State = [h] if c is None else [h, c]
    rows = []
    for time, x in enumerate(gates.unbind()):
        new = _step(op, x, state, weight, bias, own, f, variant, linear)
        if lengths is None:
            state = new
            rows.append(new[0])
        else:
            live = lengths[:, None] > time
            state = [ef.where(live, after, before) for after, before in zip(new, state, strict=True)]
            rows.append(ef.where(live, new[0], 0))
    return ef.stack(rows), *state


def _by_steps(gates: Tensor, state: State, lengths: Tensor | None, body: Callable[..., State]) -> tuple[Tensor, State]:
    """`body` is `take_steps`, less its weights. It meets only two counts of steps."""
    whole = len(gates) // _STEPS_AT_ONCE * _STEPS_AT_ONCE
    starts, outputs = [*range(0, whole, _STEPS_AT_ONCE), *range(whole, len(gates) + 1)], []
    for start, stop in itertools.pairwise(starts):
        y, *state = body(gates[start:stop], None if lengths is None else lengths - start, *[*state, None][:2])
        outputs.append(y)
    return ef.cat(outputs), state


def _by_kernel(
    op: str, x: Tensor, state: State, lengths: Tensor | None, parameters: Sequence[Tensor]
) -> tuple[Tensor, State]:
    order = GATE_ORDERS[op]
    weights = Weights._make((*(ef.cat([p.chunk(len(order))[gate] for gate in order]) for p in parameters), None))
    mode = "RNN_TANH" if op == "RNN" else op
    if lengths is None:
        y, last = run_layers(mode, x, None, [part[None] for part in state], [[weights]], 0.0)
        return y, [part[0] for part in last]
    # The kernel runs on through the padding, and each sequence's states are then picked from where it ended.
    results = Recurrence(mode, False, keeps_history=op == "LSTM")(x, None, *[*state, None][:2], *weights)
    y = results[len(state)]
    histories = [y, ef.cat([results[-1][1:], results[1][None]])] if op == "LSTM" else [y]
    ends = (lengths.long() - 1).clamp(min=0).clamp(max=x.shape[0] - 1)[None, :, None].expand(1, *y.shape[1:])
    is_live = ef.arange(x.shape[0])[:, None, None] < lengths[:, None]
    return y.where(is_live, 0), [history.gather(0, ends)[0] for history in histories]


def _may_run_through_padding(x: Tensor, *others: Tensor | None) -> bool:
    """The states that the kernel keeps on its way have no derivative, and in 16 bits it rounds less than steps do."""
    return x.dtype in (ef.float32, ef.float64) and not any(y is not None and y.requires_grad for y in (x, *others))


def suits_kernel(op: str, variant: int, has_peepholes: bool, options: Mapping[str, Any]) -> bool:
    """Whether our recurrent kernel has a layer's arithmetic. `options` are its node's attributes."""
    usual = _USUAL_ACTIVATIONS[op] * (2 if options.get("direction") == "bidirectional" else 1)
    has_usual_activations = tuple(options.get("activations", ())) in ((), usual)
    return has_usual_activations and variant == (op == "GRU") and options.get("clip") is None and not has_peepholes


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
    quantization: Sequence[Tensor | None] = (None,) * 4,
    *,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    first_steps: Callable[..., State] | None = None,
    second_steps: Callable[..., State] | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
) -> tuple[Tensor, ...]:
    """`quantization` is the scale and zero point of `w` and then of `r`. Those then have a row for each input.

    `first_steps` and `second_steps` are the compiled forms of `take_steps` in each direction, if the node has them.
    """
    ways = choice("direction", direction, {"forward": [False], "reverse": [True], "bidirectional": [False, True]})
    w_scale, w_zero, *of_r = quantization
    units = r.shape[2 if w_scale is None else 1]
    if hidden_size not in (None, units):
        raise ValueError(f"hidden_size is {hidden_size}, but R has shape {list(r.shape)}.")
    if layout:
        x, starts = x.transpose(0, 1), [None if start is None else start.transpose(0, 1) for start in starts]
    options: dict[str, Any] = {"activation_alpha": activation_alpha, "activation_beta": activation_beta}
    options |= {"activations": activations, "clip": clip}
    is_plain = suits_kernel(op, variant, peepholes is not None, options | {"direction": direction})
    uses_kernel = is_plain and w_scale is None and (lengths is None or _may_run_through_padding(x, w, r, b, *starts))
    outputs, states = [], []
    for way, backward in enumerate(ways):
        state: State = [x.new_zeros(x.shape[1], units) if start is None else start[way] for start in starts]
        weight = w[way] if w_scale is None else w[way].T
        biases = _biases(b, way, x, len(weight))
        sequence = _reversed(x, lengths) if backward else x
        if uses_kernel:
            y, state = _by_kernel(op, sequence, state, lengths, [weight, r[way], *biases])
        else:
            gates = _linear(sequence, weight, biases[0], w_scale, w_zero, way)
            if body := (first_steps, second_steps)[way]:
                y, state = _by_steps(gates, state, lengths, body)
            else:
                operands: Any = gates, lengths, *[*state, None][:2], r, b, peepholes, *of_r
                y, *state = take_steps(*operands, op=op, way=way, variant=variant, **options)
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
