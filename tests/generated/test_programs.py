"""Generated programs under each setting of the promise. `PROGRAM_SEEDS=100:5000 make test` tries more of them."""

import os

import pytest

import evenflame as ef
from evenflame._codegen.targets import supported_targets
from tests.compare import assert_matches
from tests.generated.programs import generate
from tests.operators.test_same_bits import channels_last, inside_a_larger_tensor, reversed_in_memory
from tests.processes import ROOT, output_of
from tests.table.case import gradients

SEEDS = range(*map(int, os.environ.get("PROGRAM_SEEDS", "0:30").split(":")))


def results(t, function, tensors):
    """Outputs and gradients, or outputs alone if the program overwrote what its gradient needs."""
    t.manual_seed(0)
    outputs = function(*tensors)
    try:
        return outputs + gradients(t, outputs, tensors)
    except RuntimeError as error:
        if "inplace" not in str(error):
            raise
        return outputs


def digests(program, function=None, tensors=None):
    return list(map(ef.digest, results(ef, function or program.function(ef), tensors or program.tensors(ef))))


@pytest.mark.parametrize("seed", SEEDS)
def test_no_setting_changes_a_bit(seed, threads):
    program = generate(seed)
    print(program)
    expected, function = digests(program), program.function(ef)
    with threads(3):
        assert digests(program) == expected
    # Whether these copy depends on the layout, which is outside the promise.
    if "contiguous" not in str(program) and not ("_(" in str(program) and "reshape(len" in str(program)):
        for rearranged in (reversed_in_memory, channels_last, inside_a_larger_tensor):
            tensors = [rearranged(x.detach()).requires_grad_() for x in program.tensors(ef)]
            assert digests(program, tensors=tensors) == expected, rearranged.__name__
    compiled = ef.compile(function)
    assert digests(program, compiled) == digests(program, compiled) == expected
    with ef.no_grad():
        tensors = program.tensors(ef)
        outputs = digests(program, tensors=tensors)
        assert outputs == expected[: len(outputs)]
        for _ in range(5):
            assert digests(program, compiled, tensors) == outputs
        if program.samplewise and not program.random:
            alone = function(*(x[1:2] for x in tensors[:3]), tensors[3])
            assert ef.digest(alone) == ef.digest([x[1:2] for x in function(*tensors)])


@pytest.mark.skipif(len(supported_targets()) < 2, reason="this CPU runs one target")
def test_the_target_changes_no_bit():
    source = f"""
        from tests.generated.test_programs import digests, generate
        print(*(ef.digest(digests(generate(seed))) for seed in {SEEDS!r}))
    """
    theirs = output_of(source, cwd=ROOT, EVENFLAME_ISA=supported_targets()[-1].name, timeout=None).split()
    assert [seed for seed, x in zip(SEEDS, theirs, strict=True) if x != ef.digest(digests(generate(seed)))] == []


@pytest.mark.peers
@pytest.mark.parametrize("seed", SEEDS)
def test_values_are_pytorchs(seed, torch):
    program = generate(seed)
    program.lines = [line.replace("t.randn_like", "t.ones_like").replace("0.3)", "0.0)") for line in program.lines]
    if program.special:
        # PyTorch multiplies masked values by zero, so their NaNs spread. A score of -inf masks too.
        program.lines = [line.replace(", is_causal=True", ".nan_to_num(1.0, 2.0, -2.0)") for line in program.lines]
    print(program)
    ours = results(ef, program.function(ef), program.tensors(ef, "float64"))
    try:
        theirs = results(torch, program.function(torch), program.tensors(torch, "float64"))
    except RuntimeError as error:
        pytest.skip(f"PyTorch refuses this program: {error}")
    # Where a value is NaN or infinite, its gradient is a matter of convention.
    count = len(program.function(ef)(*program.tensors(ef))) if program.special else None
    for actual, expected in zip(ours[:count], theirs[:count], strict=False):
        assert_matches(actual + 1, expected.detach() + 1, 2e-3 if "half" in str(program) else 1e-8)
