"""Large layers against PyTorch, and under each setting. `LAYER_SEEDS=100:2000 make test` tries more of them."""

import os

import pytest

import evenflame as ef
from evenflame._codegen.targets import TARGETS, host_target
from tests.compare import assert_matches
from tests.generated.layers import generate
from tests.processes import ROOT, output_of
from tests.table.case import gradients

SEEDS = range(*map(int, os.environ.get("LAYER_SEEDS", "0:24").split(":")))


def results(t, function, inputs, parameters):
    output = function(*inputs)
    return [output, *gradients(t, [output], inputs + parameters)]


@pytest.mark.parametrize("seed", SEEDS)
def test_threads_and_compiling_change_no_bit(seed, threads):
    function, inputs, parameters = generate(ef, seed)
    expected, compiled = results(ef, function, inputs, parameters), ef.compile(function)
    with threads(3):
        assert ef.digest(results(ef, compiled, inputs, parameters)) == ef.digest(expected)
    with ef.no_grad():
        # Later calls take the weights as constants.
        assert {ef.digest(call(*inputs)) for call in [function, compiled] * 3} == {ef.digest(expected[0])}


@pytest.mark.parametrize("name", sorted(set(TARGETS) - {host_target().name}))
def test_the_tiles_of_another_target_change_no_bit(name):
    """LLVM fits any vectors into this CPU's registers, so even AVX-512's loops run here."""
    source = f"""
        from tests.generated.test_layers import TARGETS, generate, host_target, results
        for field in ("vector_bytes", "registers"):
            object.__setattr__(host_target(), field, getattr(TARGETS[{name!r}], field))
        print(*(ef.digest(results(ef, *generate(ef, seed))) for seed in {SEEDS!r}))
    """
    theirs = output_of(source, cwd=ROOT, timeout=None).split()[-len(SEEDS) :]
    ours = [ef.digest(results(ef, *generate(ef, seed))) for seed in SEEDS]
    assert [seed for seed, x, y in zip(SEEDS, ours, theirs, strict=True) if x != y] == []


@pytest.mark.peers
@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_gradients_are_pytorchs(seed, torch):
    expected = results(torch, *generate(torch, seed, "float64"))
    for dtype, tolerance in ("float32", 2e-4), ("float64", 1e-10):
        for ours, theirs in zip(results(ef, *generate(ef, seed, dtype)), expected, strict=True):
            assert_matches(ours.double() + 1e-2, theirs + 1e-2, tolerance)
