import weakref

import pytest

import evenflame as ef
from evenflame import nn
from evenflame.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential

WAYS = {
    "whole": lambda block, x: checkpoint(block, x, use_reentrant=True),
    "nested": lambda block, x: checkpoint(lambda y: checkpoint(block[2:], block[:2](y)), x),
    "segments": lambda block, x: checkpoint_sequential(block, 3, x),
}


def trained(run, create_graph):
    ef.manual_seed(0)
    spectral = nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8))
    block = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout(), spectral, nn.Tanh())
    x = y = ef.randn(5, 8, requires_grad=True)
    for _ in range(2):  # Shared weights and a skip connection make the order of additions matter.
        y = run(block, y) + y
    grads = ef.autograd.grad(y.square().sum(), [x, *block.parameters()], create_graph=create_graph)
    if create_graph:
        grads = ef.autograd.grad(grads[0].square().sum(), list(block.parameters()))
    return ef.digest([y, grads, block, ef.get_rng_state()])


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_gradients_buffers_and_draws_keep_their_bits(way, create_graph):
    assert trained(WAYS[way], create_graph) == trained(lambda block, x: block(x), create_graph)


def test_activations_are_freed_and_computed_once_more():
    storages = []

    def function(x):
        storages.append(weakref.ref((hidden := x.exp())._storage))
        return hidden.sin().sum()

    loss = checkpoint(function, ef.ones(4, requires_grad=True))
    assert [held() for held in storages] == [None]
    loss.backward()
    assert [held() for held in storages] == [None, None]


def test_a_function_that_changes_is_an_error():
    lengths = [2, 3]
    loss = checkpoint(lambda x: x[: lengths.pop()].exp().sum(), ef.ones(4, requires_grad=True))
    with pytest.raises(CheckpointError, match="the first run saved"):
        loss.backward()
