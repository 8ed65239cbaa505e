import numpy as np
import pytest

import evenflame as ef
from tests.compare import as_array, assert_matches
from tests.table import CASES


@pytest.mark.parametrize("case", [case for case in CASES if case.reference], ids=repr)
def test_value_matches_numpy(case):
    tensors = case.tensors(ef)
    with np.errstate(all="ignore"):
        expected = case.reference(*map(as_array, tensors))
    outputs = case.outputs(ef, tensors)
    for actual, wanted in zip(outputs, expected if isinstance(expected, (tuple, list)) else [expected], strict=True):
        assert_matches(actual, wanted, case.tolerance)


@pytest.mark.peers
@pytest.mark.parametrize("case", [case for case in CASES if case.like_torch], ids=repr)
def test_value_and_gradient_match_pytorch(case, torch):
    ours, theirs = (case.outputs_and_gradients(t, case.tensors(t)) for t in (ef, torch))
    for actual, expected in zip(ours, theirs, strict=True):
        assert_matches(actual, expected, case.tolerance)


@pytest.mark.parametrize("case", [case for case in CASES if case.meta and case.inputs], ids=repr)
def test_meta_tensors_get_the_same_types(case):
    tensors = [x.detach() for x in case.tensors(ef)]
    real = case.outputs(ef, tensors)
    with ef.device("meta"):
        imagined = case.outputs(ef, [x.detach().to("meta") for x in tensors])
    assert [(x.shape, x.dtype, True) for x in real] == [(x.shape, x.dtype, x.is_meta) for x in imagined]
