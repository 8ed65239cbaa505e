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


def program(seed, weights, writes_inputs=True):
    """Its choices are plain data, so that its Python can come to be skipped."""
    chooser = random.Random(seed)
    steps = [[chooser.randrange(1 << 16) for _ in range(5)] for _ in range(chooser.randrange(2, 16))]

    def pick(options, number):
        return options[number % len(options)]

    def run(*inputs):
        tensors = [*inputs, *weights] if writes_inputs else [x * y for x in inputs for y in weights]
        for kind, first, second, which, target in steps:
            x, y = pick(tensors[-4:], first), pick(tensors, second)
            if kind % 20 < 5:
                tensors.append(pick(VIEWS, which)(x))
            elif kind % 20 < 12:
                tensors.append(pick(FUNCTIONS, which)(x, y))
            elif (x := pick([x, *tensors[:2]], target))._type.is_dense:
                pick(WRITES, which)(x, y)
        return pick(tensors, steps[0][0]), tensors[-1]

    return run


def outcome(seed, prepare, layout, calls=3):
    ef.manual_seed(seed)
    memory, weights, other = ef.randn(3 * SIDE, SIDE), [ef.randn(SIDE, SIDE)], ef.randn(SIDE, SIDE)
    inputs = [memory[:SIDE], {"overlapping": memory[2 : 2 + SIDE], "transposed": other.T, "plain": other}[layout]]
    run = prepare(program(seed, weights), inputs)
    return [bits(run(*inputs)) for _ in range(calls)], bits(inputs), bits(weights)


def gradients(seed, prepare):
    """Of six steps. Where eager code raises, as when a saved tensor is overwritten, so must compiled code."""
    ef.manual_seed(seed)
    weight, found = ef.randn(SIDE, SIDE, requires_grad=True), []
    run = prepare(program(seed, [weight], writes_inputs=False))
    for _ in range(6):
        x = ef.randn(SIDE, SIDE, requires_grad=True)
        try:
            first, second = run(x, x.T * 2)
            ((first * x).sum() + second.square().sum()).backward()
        except RuntimeError as error:
            return str(error)[:40]
        found.append(bits([first, second, x.grad, weight.grad]))
    return found


def compiled(run, inputs=()):
    return ef.compile(run)


def exported(run, inputs):
    return ef.export.export(run, tuple(inputs))


def unchanged(run, inputs=()):
    return run


@pytest.mark.parametrize("layout", ["overlapping", "transposed"])
def test_compiled_programs_equal_eager_ones(layout):
    for seed in range(60):
        assert outcome(seed, compiled, layout, 6) == outcome(seed, unchanged, layout, 6), seed


def test_their_gradients_do_too():
    for seed in range(40):
        assert gradients(seed, compiled) == gradients(seed, unchanged), seed


def test_exported_programs_equal_eager_ones():
    for seed in range(40):
        # A program has weights of its own, so only its results and its inputs are compared.
        assert outcome(seed, exported, "plain")[:2] == outcome(seed, unchanged, "plain")[:2], seed


def test_an_input_overwritten_by_its_own_transpose():
    eager, other = ef.randn(20, 20), ef.randn(20, 20)
    twin = eager.clone()
    ef.compile(lambda x, y: x.copy_((y.T + x).T))(twin, other)
    assert bits(twin) == bits((other.T + eager).T)
