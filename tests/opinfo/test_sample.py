"""A fixed sample of OpInfo: one or two entries of each family."""

import pytest

pytestmark = pytest.mark.peers

SAMPLE = "add cat cumsum einsum gather index_put matmul nn.functional.cross_entropy nn.functional.pad.reflect tanh"


@pytest.mark.parametrize("name", SAMPLE.split())
def test_entry_passes(torch, name):
    from tests.opinfo.measure import entries, measure

    verdict = measure(entries()[name])
    assert verdict.status == "passes", verdict.notes
