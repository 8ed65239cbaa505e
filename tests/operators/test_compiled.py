"""The operator table through the compiler."""

import io

import pytest

import evenflame as ef
from evenflame._compiler.jit.compiled import compiled_of
from tests.table import CASES
from tests.table.case import gradients

NOT_REPLAYED = """
    chunk-one_piece_unused combinations-of_three copy_-complex_views diagonal-offset expand flatten-0d flatten-middle
    getitem-basic movedim-several mul-in_place narrow-negative_start permute reshape-empty scatter_add-corner
    select_scatter-column setitem-basic setitem-shifted setitem-through_views split-ragged squeeze-some tensor_split
    triu_indices-offset unbind unflatten unfold-overlapping view-inferred_size
"""
"""These run no kernel, or write through a view that needs a gradient. Every other row must reach replay."""


def fingerprints(tensors):
    return [(ef.digest(x), x.stride(), x.requires_grad) for x in tensors]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_compiling_changes_no_bit(case):
    expected = fingerprints(case.outputs_and_gradients(ef, case.tensors(ef)))
    assert fingerprints(ef.compile(case.outputs_and_gradients)(ef, case.tensors(ef))) == expected


def is_replayed(compiled):
    return any(case.replays for case in compiled_of(compiled).cases)


@pytest.mark.parametrize("case", [case for case in CASES if case.meta], ids=repr)
def test_a_replay_changes_no_bit(case):
    """The first call teaches the replay. The second has other values and draws, which must not pass for constants."""

    def results(function):
        tensors = [reversed_if_float(x) for x in case.tensors(ef)]
        ef.manual_seed(1)
        outputs = function(ef, *tensors)
        outputs = list(outputs) if isinstance(outputs, (tuple, list)) else [outputs]
        return fingerprints(outputs), [*map(ef.digest, gradients(ef, outputs, tensors))]

    # The rows' helpers, such as attrgetter, are beyond what a guard can prove pure.
    compiled = ef.compile(case.run, static=True)
    compiled(ef, *case.tensors(ef))
    assert is_replayed(compiled) or case.name in NOT_REPLAYED.split()
    assert results(compiled) == results(case.run)


def reversed_if_float(x):
    return x.detach().flip(0).requires_grad_(x.requires_grad) if x.is_floating_point() and x.ndim else x


@pytest.mark.parametrize("case", [case for case in CASES if case.meta], ids=repr)
def test_a_saved_export_changes_no_bit(case):
    def run(*tensors):
        return case.run(ef, *tensors)

    def inputs():
        return tuple(x.detach() for x in case.tensors(ef))

    expected, file = case.outputs(ef, inputs()), io.BytesIO()
    ef.export.save(ef.export.export(run, inputs()), file)
    ef.manual_seed(0)
    actual = ef.export.load(io.BytesIO(file.getvalue()))(*inputs())
    assert [*map(ef.digest, actual if isinstance(actual, tuple | list) else [actual])] == [*map(ef.digest, expected)]
