"""Once Python is skipped, autograd still sees what eager code would have left it."""

import copy
import gc
import weakref

import pytest

import evenflame as ef
from evenflame import nn
from evenflame._compiler.jit.compiled import compiled_of
from tests.compiler.models import Attention, Residual, bits

CALLS = 8


class Tied(nn.Module):
    """A weight used thrice, two results, a view, dropout, and a result that is also used inside."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 6)

    def forward(self, x):
        first = self.layer(x).tanh()
        return first, nn.functional.dropout(self.layer(first) * first @ self.layer.weight.T + x[0])[1:]


def plain(run, model, x):
    first, second = run(x * 1.5)
    (first.sum() + second.square().sum() + model.layer.weight.exp().sum() + x.sin().sum()).backward()


def one_result(run, model, x):
    run(x)[0].sum().backward()


def called_twice(run, model, x):
    run(run(x * 2)[0])[1].sum().backward()


def retained(run, model, x):
    first, second = run(x)
    first.sum().backward(retain_graph=True)
    second.sum().backward()
    with pytest.raises(RuntimeError, match="second time"):
        first.sum().backward()


def only_some_inputs(run, model, x):
    first, second = run(x)
    return [*ef.autograd.grad(second.sum(), [x], retain_graph=True), *ef.autograd.grad(second.sum(), [first])]


def second_order(run, model, x):
    first, second = run(x)
    (grad,) = ef.autograd.grad(second.square().sum(), x, create_graph=True)
    (grad.square().sum() + first.sum()).backward()


def hooked(run, model, x):
    first, second = run(x)
    first.register_hook(lambda grad: grad * 3)
    first.retain_grad()
    second.sum().backward()
    return [first.grad]


def overwritten_result(run, model, x):
    first, second = run(x)
    second.mul_(2).sum().backward(retain_graph=True)
    first.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        second.sum().backward()


def frozen_halfway(run, model, x):
    model.layer.bias.requires_grad_(x[0, 0].item() > -0.5)
    plain(run, model, x)


def history(use, model, run):
    ef.manual_seed(1)
    optimizer, seen = ef.optim.SGD(model.parameters(), lr=0.01), []
    for _ in range(CALLS):
        x = ef.randn(4, 6, requires_grad=True)
        seen.append(bits([use(run, model, x), x.grad, [parameter.grad for parameter in model.parameters()]]))
        optimizer.step()
    return seen


@pytest.mark.parametrize(
    "use",
    [
        plain,
        one_result,
        called_twice,
        retained,
        only_some_inputs,
        second_order,
        hooked,
        overwritten_result,
        frozen_halfway,
    ],
)
def test_gradients_keep_their_bits(use):
    model = Tied()
    twin = copy.deepcopy(model)
    compiled = ef.compile(twin)
    assert history(use, twin, compiled) == history(use, model, model)
    cases = compiled_of(compiled).cases
    assert use is frozen_halfway or any(case.replayed for case in cases), cases.obstacles


@pytest.mark.parametrize(("make", "x"), [(Residual, ef.ones(2, 3, 6, 6)), (Attention, ef.tensor([[1, 2, 3]]))])
def test_a_step_is_two_graphs_and_frees_what_it_saved(make, x):
    compiled = ef.compile(make())
    for _ in range(CALLS):
        compiled(x).sum().backward()
    (case,) = compiled_of(compiled).cases
    assert case.replayed, compiled_of(compiled).cases.obstacles
    graphs = case.replays[None].blueprint.backward._graphs
    assert graphs and all(graphs.values())
    gc.disable()
    try:
        node = weakref.ref(compiled(x).grad_fn)
        assert node() is None
    finally:
        gc.enable()


def test_only_the_nodes_that_ran_are_freed():
    compiled = ef.compile(lambda x, y: x.sin() + y.sin())
    for _ in range(CALLS):
        x, y = ef.ones(2, requires_grad=True), ef.zeros(2, requires_grad=True)
        total = compiled(x, y).sum()
        assert bits([ef.autograd.grad(total, x), ef.autograd.grad(total, y)]) == bits([x.cos(), y.cos()])


def test_a_tensor_made_from_python_data_starts_afresh():
    compiled = ef.compile(lambda x: (ef.tensor([1]).add_(x) * 2, ef.tensor([5])))
    for _ in range(CALLS):
        doubled, five = compiled(ef.tensor([1]))
        assert (doubled.item(), five.add_(1).item()) == (4, 6)
