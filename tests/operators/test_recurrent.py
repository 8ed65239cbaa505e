import re
from collections import defaultdict

import numpy as np
import pytest

import evenflame as ef
from evenflame import nn
from evenflame.nn.utils import rnn
from tests.compare import as_array, assert_matches

GATE_LETTERS = {nn.RNN: "h", nn.GRU: "rzn", nn.LSTM: "ifgo"}
KINDS = pytest.mark.parametrize("kind", GATE_LETTERS)


def listed(state):
    return list(state) if isinstance(state, tuple) else [state]


def digests(output, state):
    return [ef.digest(x) for x in (output, *listed(state))]


def symbols_of_layer(model, depth):
    symbols = {"W_hr": as_array(getattr(model, f"weight_hr_l{depth}"))} if model.proj_size else {}
    letters = GATE_LETTERS[type(model)]
    for symbol, name in (("W", "weight"), ("b", "bias")):
        for side in "ih":
            blocks = np.split(as_array(getattr(model, f"{name}_{side}h_l{depth}")), len(letters))
            symbols |= {f"{symbol}_{side}{letter}": block for letter, block in zip(letters, blocks, strict=True)}
    return symbols


@pytest.mark.parametrize(("kind", "options"), [*((kind, {}) for kind in GATE_LETTERS), (nn.LSTM, {"proj_size": 3})])
@pytest.mark.parametrize("training", [True, False])
def test_the_docstring_equations_are_what_runs(kind, options, training):
    model = kind(2, 5, num_layers=3, dropout=0.4, **options).train(training)
    width = model.proj_size or 5
    input, first = ef.randn(6, 2), {"h": ef.randn(3, width), "c": ef.randn(3, 5)}
    with ef.random.fork_rng():
        mask = [as_array(nn.functional.dropout(ef.ones(6, width), 0.4, training)) for _ in range(2)]
    output, last = model(input, (first["h"], first["c"]) if kind is nn.LSTM else first["h"])

    equations = "\n".join(re.findall(r"^ +(\S+ = .*)$", kind.__doc__, re.MULTILINE))
    states = {name: defaultdict(dict) for name in first}
    known = {"input": as_array(input), "mask": mask, "proj_size": model.proj_size, **states}
    known |= {"tanh": np.tanh, "sigmoid": lambda x: 1 / (1 + np.exp(-x))}
    for depth in range(3):
        for name in first:
            states[name][depth][-1] = as_array(first[name][depth])
        for step in range(6):
            exec(equations, {**known, **symbols_of_layer(model, depth), "l": depth, "t": step})

    assert_matches(output, [states["h"][2][step] for step in range(6)])
    for state, name in zip(listed(last), first, strict=False):
        assert_matches(state, [states[name][depth][5] for depth in range(3)])


@KINDS
def test_a_sequence_has_the_same_bits_alone_and_packed(kind):
    model = kind(5, 70, num_layers=2, bidirectional=True)
    sequences = [ef.randn(length, 5) for length in (3, 19, 1, 7, 7, 2, 18, 4)]
    output, state = model(rnn.pack_sequence(sequences, enforce_sorted=False))
    for at, (sequence, packed) in enumerate(zip(sequences, rnn.unpack_sequence(output), strict=True)):
        assert digests(*model(sequence)) == digests(packed, tuple(x[:, at] for x in listed(state)))


@pytest.mark.parametrize(
    ("kind", "dtype"), [*((kind, ef.float32) for kind in GATE_LETTERS), (nn.LSTM, ef.bfloat16)], ids=str
)
def test_one_step_at_a_time_gives_the_same_bits(kind, dtype):
    model, input = kind(5, 70, dtype=dtype), ef.randn(20, 3, 5, dtype=dtype)
    cell = getattr(nn, f"{kind.__name__}Cell")(5, 70, dtype=dtype)
    cell.load_state_dict({name.removesuffix("_l0"): x for name, x in model.state_dict().items()})
    state, cell_state, outputs = None, None, []
    for step in input:
        output, state = model(step[None], state)
        cell_state = cell(step, cell_state)
        outputs.append(output)
        assert ef.equal(listed(cell_state)[0], output[0])
    assert digests(ef.cat(outputs), state) == digests(*model(input))


def test_new_weights_are_seen():
    model, other, input = nn.GRU(3, 4), nn.GRU(3, 4), ef.randn(5, 2, 3)
    with ef.no_grad():
        model(input)
        model.load_state_dict(other.state_dict())
        assert digests(*model(input)) == digests(*other(input))


def test_the_output_may_be_overwritten_before_backward():
    model, input = nn.LSTM(3, 4), ef.randn(5, 2, 3, requires_grad=True)
    expected = ef.autograd.grad(model(input)[0].mul(2).sum(), input)
    assert ef.equal(*ef.autograd.grad(model(input)[0].mul_(2).sum(), input), *expected)


@KINDS
def test_an_empty_batch_gives_zero_gradients(kind):
    model = kind(3, 4)
    output, _ = model(ef.zeros(5, 0, 3))
    output.sum().backward()
    assert output.shape == (5, 0, 4)
    assert not any(x.grad.any() for x in model.parameters())


@pytest.mark.peers
@KINDS
def test_names_shapes_strides_and_printing_are_pytorchs(kind, torch):
    options = {"num_layers": 2, "bidirectional": True, "batch_first": True, "proj_size": 2}
    options = options if kind is nn.LSTM else {name: options[name] for name in list(options)[:-1]}
    ours, theirs = kind(3, 4, **options), getattr(torch.nn, kind.__name__)(3, 4, **options)
    assert repr(ours) == repr(theirs)
    assert [(k, x.shape) for k, x in ours.state_dict().items()] == [
        (k, x.shape) for k, x in theirs.state_dict().items()
    ]
    assert ours(ef.ones(2, 5, 3))[0].stride() == theirs(torch.ones(2, 5, 3))[0].stride()


def packed_as(*batch_sizes):
    return rnn.PackedSequence(ef.ones(5, 3), ef.tensor(batch_sizes))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.GRU(3, 0), ValueError, "hidden_size"),
        (lambda: nn.GRU(3, 4.0), TypeError, "hidden_size"),
        (lambda: nn.GRU(3, 4, 2, dropout=1.5), ValueError, "dropout"),
        (lambda: nn.GRU(3, 4, proj_size=2), ValueError, "only by LSTM"),
        (lambda: nn.LSTM(3, 4, proj_size=4), ValueError, "proj_size"),
        (lambda: nn.RNN(3, 4, nonlinearity="gelu"), ValueError, "nonlinearity"),
        (lambda: nn.GRU(3, 4)(ef.ones(5, 2, 7)), RuntimeError, "input_size is 3"),
        (lambda: nn.GRU(3, 4)(ef.ones(3)), ValueError, "2 or 3 dimensions"),
        (lambda: nn.GRU(3, 4)(ef.ones(0, 2, 3)), RuntimeError, "at least one step"),
        (lambda: nn.GRU(3, 4)(ef.ones(5, 2, 3).double()), ValueError, "float64"),
        (lambda: nn.GRU(3, 4)(ef.ones(5, 2, 3), ef.ones(1, 3, 4)), RuntimeError, r"\(1, 2, 4\)"),
        (lambda: nn.LSTM(3, 4)(ef.ones(5, 2, 3), ef.ones(1, 2, 4)), RuntimeError, "states of shapes"),
        (lambda: nn.GRU(3, 4)(packed_as(2, 2, 2)), RuntimeError, "batch_sizes"),
        (lambda: nn.GRU(3, 4)(packed_as(1, 4)), RuntimeError, "batch_sizes"),
        (lambda: ef.gru_cell(ef.ones(2, 3), ef.ones(2, 4), ef.ones(12, 3), ef.ones(8, 4)), RuntimeError, "weight_hh"),
        (lambda: rnn.pack_padded_sequence(ef.ones(4, 2), [2, 3]), RuntimeError, "enforce_sorted"),
        (lambda: rnn.pack_padded_sequence(ef.ones(4, 2), [5, 3]), RuntimeError, "from 1 to 4"),
        (lambda: rnn.pack_padded_sequence(ef.ones(4, 2), [3, 0]), RuntimeError, "from 1 to 4"),
        (lambda: rnn.pad_packed_sequence(packed_as(3, 2), total_length=1), ValueError, "total_length"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_dropout_in_one_layer_warns():
    with pytest.warns(UserWarning, match="between layers"):
        nn.GRU(3, 4, dropout=0.5)
