"""The operator table through the compiler."""

import io

import pytest

import evenflame as ef
from tests.table import CASES


def fingerprints(tensors):
    return [(ef.digest(x), x.stride(), x.requires_grad) for x in tensors]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_compiling_changes_no_bit(case):
    expected = fingerprints(case.outputs_and_gradients(ef, case.tensors(ef)))
    assert fingerprints(ef.compile(case.outputs_and_gradients)(ef, case.tensors(ef))) == expected


@pytest.mark.parametrize("case", [case for case in CASES if case.meta], ids=repr)
def test_a_saved_export_changes_no_bit(case):
    def run(*tensors):
        return case.run(ef, *tensors)

    def inputs():
        return tuple(x.detach() for x in case.tensors(ef))

    expected, file = case.outputs(ef, inputs()), io.BytesIO()
    try:
        ef.export.save(ef.export.export(run, inputs()), file)
    except ef.export.DataDependentError:
        pytest.skip("it reads values")
    ef.manual_seed(0)
    actual = ef.export.load(io.BytesIO(file.getvalue()))(*inputs())
    assert [*map(ef.digest, actual if isinstance(actual, tuple | list) else [actual])] == [*map(ef.digest, expected)]
