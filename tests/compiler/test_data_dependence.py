"""Exported programs whose sizes and branches depend on the values of their inputs."""

import io

import pytest

import evenflame as ef
from evenflame import nn
from evenflame.export import DataDependentError, Dim, export
from evenflame.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from tests.compiler.models import bits

pytestmark = pytest.mark.usefixtures("inference")


def reloaded(program):
    ef.export.save(program, file := io.BytesIO())
    return ef.export.load(io.BytesIO(file.getvalue()))


def assigned(x):
    y = x.clone()
    y[x > 0] = x[x > 0].sqrt()
    return y


def halved_until_small(x):
    return ef.while_loop(lambda y, n: y.abs().max() > 0.1, lambda y, n: (y / 2, n + 1), (x, ef.tensor(0)))


def running_rows(x):
    def body(at, out):
        out = out.clone()
        out[at] = x[at] + out[at - 1]
        return at + 1, out

    return ef.while_loop(lambda at, out: at < (x[:, 0] > 0).sum(), body, (ef.tensor(1), ef.zeros_like(x)))[1]


def nested(x):
    def positive(y):
        return ef.cond(y[0, 0] > 0, lambda: y[y > 0].sum() * x, lambda: y.cos()), y.mean()

    return ef.cond(x.sum() > 0, positive, lambda y: (y - x.exp(), y.max()), (x + 1,))


FUNCTIONS = {
    "nonzero": lambda x: (x > 0).nonzero(),
    "mask": lambda x: x[x > 0].cumsum(0) * 2,
    "rows": lambda x: (x[x[:, 0] > 0] @ x[:1].T).softmax(0),
    "two masks": lambda x: x[x > 0] + (x * 2)[x > 0],
    "assigned": assigned,
    "masked_scatter": lambda x: x.masked_scatter(x < 0, x.flip(0)),
    "where": lambda x: ef.where(x > 0.5),
    "unique": lambda x: x.round().unique(return_counts=True),
    "branch on a count": lambda x: x[x > 0].max() if len(x[x > 0]) else x.sum(),
    "item as a length": lambda x: x[: (x[:, 0] > 0).sum().item()].sum(0),
    "item as a factor": lambda x: x * x.max().item() + float(x.min()) / 3,
    "branch on an item": lambda x: x + 1 if x.sum().item() > 0 else x - 1,
    "index": lambda x: x[x[:, 0].argmax()],
    "repeats": lambda x: x.repeat_interleave((x[:, 1] > 0) + 1, 0),
    "cond": lambda x: ef.cond(x.sum() > 0, lambda y: y * len(x), lambda y: y.sin() + x, (x,)),
    "nested": nested,
    "while_loop": halved_until_small,
    "index in a loop": running_rows,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_decide_sizes_and_branches(name):
    function = FUNCTIONS[name]
    program = reloaded(export(function, (ef.randn(6, 3),), dynamic_shapes=[{0: Dim("n", min=2)}]))
    for rows, shift in ((6, 0), (2, 0), (31, -9), (31, 9), (50, -0.3), (50, 0.3)):
        assert bits(program(x := ef.randn(rows, 3) + shift)) == bits(function(x)), (rows, shift)
    assert bits(ef.compile(lambda x: program(x * 2))(x)) == bits(function(x * 2))


@pytest.mark.parametrize(("batch_first", "enforce_sorted"), [(True, False), (False, True)])
def test_packed_sequences(batch_first, enforce_sorted):
    layer = nn.LSTM(3, 4, bidirectional=True, batch_first=batch_first)

    def function(x, lengths):
        output, (last, _) = layer(pack_padded_sequence(x, lengths, batch_first, enforce_sorted))
        return pad_packed_sequence(output, batch_first, -1.0), last

    def inputs(steps, lengths):
        x = ef.randn(len(lengths), steps, 3)
        return x if batch_first else x.transpose(0, 1), ef.tensor(sorted(lengths)[::-1] if enforce_sorted else lengths)

    batch, steps = Dim("batch"), Dim("steps")
    shapes = [(batch, steps) if batch_first else (steps, batch), [batch]]
    program = export(function, inputs(5, [5, 2]), dynamic_shapes=shapes)
    for given in (inputs(9, [3, 7, 3, 1]), inputs(1, [1]), inputs(30, [30, 30, 4])):
        assert bits(program(*given)) == bits(function(*given))
    with pytest.raises(RuntimeError, match="each length must be"):
        program(*inputs(4, [5, 2]))


def test_a_branch_keeps_its_weights_as_constants():
    first, second = nn.Linear(3, 40), nn.Linear(3, 40)
    program = reloaded(export(lambda x: ef.cond(x.sum() > 0, first, second, (x,)), (ef.ones(20, 3),)))
    assert bits(program(x := ef.ones(20, 3))) == bits(first(x)) and bits(program(-x)) == bits(second(-x))
    assert "if_true:" in str(program) and len(program.graph.nodes[-1].operands) == 2


def test_another_side_starts_again_without_a_trace_of_the_first_try():
    def function(x, total):
        total += 1
        noisy = x + ef.rand(4) / 10
        return noisy[noisy > 0].sum() if (noisy > 0).sum().item() > 1 else noisy.sum()

    program = export(function, (ef.ones(4), ef.zeros(1)))
    outcomes = []
    for run in (program, function):
        ef.manual_seed(1)
        total = ef.zeros(1)
        outcomes.append(bits([run(-ef.ones(4), total), run(ef.ones(4), total), total, ef.rand(1)]))
    assert outcomes[0] == outcomes[1]


def test_values_at_which_the_model_raises_are_refused():
    program = export(lambda x: x[x > 0].view(3, -1), (ef.ones(30),))
    assert program(ef.arange(30.0) - 23).shape == (3, 2)
    with pytest.raises(RuntimeError, match="does not accept u0=7"):
        program(ef.arange(30.0) - 22)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: sum(x + 1 for _ in range(x.long().sum())), DataDependentError, "plain number"),
        (lambda x: x * len(f"{x.sum():.2f}"), DataDependentError, "plain number"),
        (lambda x: ef.cond(x.sum() > 0, lambda: x, lambda: x[1:]), RuntimeError, "same shapes"),
        (lambda x: ef.cond(x.sum() > 0, lambda: x.add_(1), lambda: x), NotImplementedError, "nor write"),
        (lambda x: ef.while_loop(lambda y: y.sum() > 0, lambda y: (y[1:],), (x,)), RuntimeError, "same shapes"),
    ],
)
def test_what_no_graph_can_hold_is_refused(function, error, message):
    with pytest.raises(error, match=message):
        export(function, (ef.ones(40),))
