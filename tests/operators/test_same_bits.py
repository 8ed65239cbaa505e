import pytest

import evenflame as ef
from tests.table import CASES


def digests(tensors):
    return [ef.digest(x) for x in tensors]


def reversed_in_memory(x):
    order = list(reversed(range(x.ndim)))
    return x.permute(order).contiguous().permute(order)


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if x.ndim > 2 else x


def inside_a_larger_tensor(x):
    """Misaligned and with gaps, in which NaN waits for a kernel that reads too far."""
    larger = x.new_full([size + 1 for size in x.shape], float("nan") if x.is_floating_point() else 1)
    return larger[(slice(1, None),) * x.ndim].copy_(x)


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_threads_change_no_bit(case, threads):
    found = []
    for count in (1, 2, 5):
        with threads(count):
            found.append(digests(case.outputs_and_gradients(ef, case.tensors(ef))))
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("case", [case for case in CASES if case.inputs], ids=repr)
def test_layout_and_grad_mode_change_no_bit(case):
    expected = digests(case.outputs_and_gradients(ef, case.tensors(ef)))
    for rearranged in (reversed_in_memory, channels_last, inside_a_larger_tensor):
        tensors = [rearranged(x.detach()).requires_grad_(x.requires_grad) for x in case.tensors(ef)]
        assert digests(case.outputs_and_gradients(ef, tensors)) == expected, rearranged.__name__
    with ef.no_grad():
        outputs = case.outputs(ef, case.tensors(ef))
    assert digests(outputs) == expected[: len(outputs)]


@pytest.mark.parametrize("case", [case for case in CASES if case.batch], ids=repr)
def test_a_sample_does_not_depend_on_its_batch(case):
    tensors = [x.detach() for x in case.tensors(ef)]
    whole = case.outputs(ef, tensors)
    for part in (slice(0, 1), slice(1, None)):
        alone = case.outputs(ef, [x[part].clone() if at < case.batch else x for at, x in enumerate(tensors)])
        assert digests(alone) == digests(x[part] for x in whole)
