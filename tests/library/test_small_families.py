"""Pruning, Sobol points, low-rank SVD, typed storages, swapping, futures and selective checkpointing."""

import copy
import functools
import importlib

import numpy as np
import pytest

import evenflame as ef
from evenflame.nn.utils import prune
from evenflame.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from tests.compare import assert_matches

WEIGHT = np.random.default_rng(0).normal(size=(6, 5))


def pruned(t):
    methods = importlib.import_module(f"{t.__name__}.nn.utils.prune")
    first, second = (t.nn.Linear(5, 6, bias=False) for _ in range(2))
    first.weight, second.weight = (t.nn.Parameter(t.tensor(x)) for x in (WEIGHT, WEIGHT[::-1] * 1.5))
    methods.ln_structured(first, "weight", 2, n=2, dim=0)
    methods.l1_unstructured(first, "weight", 0.3)
    methods.global_unstructured([(first, "weight"), (second, "weight")], methods.L1Unstructured, amount=9)
    first(t.ones(5, dtype=t.float64)).sum().backward()
    return first.weight, second.weight_mask, first.weight_orig.grad, methods.remove(second, "weight").weight


@pytest.mark.peers
def test_pruning_matches_pytorch(torch):
    for ours, theirs in zip(pruned(ef), pruned(torch), strict=True):
        assert_matches(ours, theirs, 0)


def test_pruning_zeroes_the_smallest_weights_until_it_is_made_permanent():
    layer = ef.nn.Linear(5, 6)
    layer.weight = ef.nn.Parameter(ef.tensor(WEIGHT))
    prune.l1_unstructured(layer, "weight", 10)
    assert np.array_equal(layer.weight.detach() == 0, abs(WEIGHT) <= np.sort(abs(WEIGHT), None)[9])
    assert prune.is_pruned(layer) and set(layer.state_dict()) == {"bias", "weight_orig", "weight_mask"}
    prune.random_unstructured(layer, "weight", 0.5)
    assert not prune.is_pruned(prune.remove(layer, "weight")) and layer.weight.count_nonzero() == 10
    with pytest.raises(ValueError, match="amount"):
        prune.l1_unstructured(layer, "weight", 1.5)


@pytest.mark.peers
def test_sobol_points_match_pytorch_and_stay_balanced_when_scrambled(torch):
    ours, theirs = (t.quasirandom.SobolEngine(40).fast_forward(3).draw(100) for t in (ef, torch))
    assert_matches(ours, theirs, 0)
    engine = ef.quasirandom.SobolEngine(5, scramble=True, seed=1)
    points = copy.deepcopy(engine).draw_base2(6)
    assert ((points * 64).long().sort(0).values == ef.arange(64)[:, None]).all()
    assert ef.equal(ef.cat([engine.draw(10), engine.draw(54)]), points) and points[0].any()


@pytest.mark.parametrize("shape", [(2, 30, 9), (9, 30)])
def test_low_rank_decompositions_recover_a_low_rank(shape):
    ef.manual_seed(0)
    a = ef.randn(*shape[:-1], 3, dtype=ef.float64) @ ef.randn(3, shape[-1], dtype=ef.float64)
    for (u, s, v), expected in ((ef.svd_lowrank(a, 4), a), (ef.pca_lowrank(a, 4), a - a.mean(-2, keepdim=True))):
        assert ef.allclose(u * s.unsqueeze(-2) @ v.mT, expected)
        np.testing.assert_allclose(s, np.linalg.svd(expected.numpy())[1][..., :4], atol=1e-9)


def test_a_typed_storage_is_the_tensors_whole_memory():
    x = ef.arange(6, dtype=ef.int16)
    storage = x[2:].storage()
    storage[0] = 9
    assert (storage.tolist(), storage.nbytes(), storage.data_ptr()) == ([9, 1, 2, 3, 4, 5], 12, x.data_ptr())
    assert ef.is_storage(storage) and ef.equal(ef.empty(0, dtype=ef.int16).set_(storage), x)


def test_swapped_tensors_exchange_all_but_their_identities():
    parameter, other = ef.nn.Parameter(ef.zeros(2)), ef.ones(3, dtype=ef.float64)
    parameter.note = "mine"
    ef.utils.swap_tensors(parameter, other)
    assert (type(parameter), parameter.tolist(), other.note, other.requires_grad) == (ef.Tensor, [1] * 3, "mine", True)
    loss = other.sum()
    with pytest.raises(RuntimeError, match="live graph"):
        ef.utils.swap_tensors(parameter, other)
    loss.backward()
    assert other.grad.tolist() == [1, 1]


def test_futures_chain_and_collect():
    first, second = ef.futures.Future(), ef.futures.Future()
    total = ef.futures.collect_all([first, second]).then(lambda done: sum(x.value() for x in done.value()))
    first.set_result(1)
    assert not total.done()
    second.set_result(2)
    assert total.wait() == 3


@pytest.mark.parametrize(("kept", "products"), [([], 2), (["aten.mm.default"], 1)])
def test_selective_checkpointing_keeps_the_chosen_results_and_every_bit(kept, products):
    x, results = ef.tensor(WEIGHT, requires_grad=True), []

    def block(x):
        results.append(x @ x.T)
        return results[-1].tanh().square().sum()

    contexts = functools.partial(create_selective_checkpoint_contexts, kept)
    (found,) = ef.autograd.grad(checkpoint(block, x, use_reentrant=False, context_fn=contexts), x)
    assert len(results) == 2 and len({y.data_ptr() for y in results}) == products
    assert ef.equal(found, ef.autograd.grad(block(x), x)[0])
