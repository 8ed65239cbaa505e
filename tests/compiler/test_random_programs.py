"""Seeded programs of views, writes and arithmetic on tensors that share memory: what breaks a memory planner."""

import random

import pytest

import evenflame as ef
from tests.compiler.models import bits

SIDE = 4
VIEWS = (
    lambda x: x.T,
    lambda x: x.detach(),
    lambda x: x[1].expand(SIDE, SIDE),
    lambda x: x.reshape(-1).view(SIDE, SIDE),
    lambda x: x.contiguous(),
    lambda x: x.clone(),
    lambda x: x.T.contiguous(),
    lambda x: x.as_strided((SIDE, SIDE), (1, 1)),
)
FUNCTIONS = (
    lambda x, y: x + y,
    lambda x, y: x * 0.5 - y,
    lambda x, y: x @ y * 0.25,
    lambda x, y: x.sum(0) + y,
    lambda x, y: ef.cat([x, y], 1)[:, 2 : 2 + SIDE],
    lambda x, y: ef.cat([x + 1, y - 1])[::2],
    lambda x, y: ef.stack([x, y]).mean(0),
    lambda x, y: x.double().add(y).float(),
)
WRITES = (
    lambda x, y: x.add_(y),
    lambda x, y: x.copy_(y),
    lambda x, y: x.mul_(0.5),
    lambda x, y: x[1].copy_(y[2]),
    lambda x, y: x[:, :2].sub_(y[:, 1:3]),
    lambda x, y: x[2:].copy_(y[:2] + 1),
    lambda x, y: x.diagonal().zero_(),
    lambda x, y: x.index_add_(0, ef.tensor([2, 0]), y[:2]),
    lambda x, y: ef.add(y, y.T, out=x),
)


def program(seed, weights):
    def run(*inputs):
        chooser, tensors = random.Random(seed), [*inputs, *weights]
        for _ in range(chooser.randrange(2, 16)):
            x, y, kind = chooser.choice(tensors[-4:]), chooser.choice(tensors), chooser.random()
            if kind < 0.25:
                tensors.append(chooser.choice(VIEWS)(x))
            elif kind < 0.6:
                tensors.append(chooser.choice(FUNCTIONS)(x, y))
            elif (x := chooser.choice([x, *inputs]))._type.is_dense:
                chooser.choice(WRITES)(x, y)
        return chooser.sample(tensors, 2)

    return run


def outcome(seed, prepare, layout):
    ef.manual_seed(seed)
    memory, weights = ef.randn(3 * SIDE, SIDE), [ef.randn(SIDE, SIDE)]
    other = ef.randn(SIDE, SIDE)
    inputs = [memory[:SIDE], {"overlapping": memory[2 : 2 + SIDE], "transposed": other.T, "plain": other}[layout]]
    run = prepare(program(seed, weights), inputs)
    return [bits(run(*inputs)) for _ in range(3)], bits(inputs), bits(weights)


def exported(run, inputs):
    return ef.export.export(run, tuple(inputs))


def unchanged(run, inputs):
    return run


@pytest.mark.parametrize("layout", ["overlapping", "transposed"])
def test_compiled_programs_equal_eager_ones(layout, count=80):
    for seed in (*range(count), 386):
        assert outcome(seed, lambda run, _: ef.compile(run), layout) == outcome(seed, unchanged, layout), seed


def test_exported_programs_equal_eager_ones(count=60):
    for seed in range(count):
        # A program's results are copies, and it has weights of its own, so the first call is what agrees.
        (actual, *_), _, _ = outcome(seed, exported, "plain")
        assert actual == outcome(seed, unchanged, "plain")[0][0], seed
