"""A fixed sample of OpInfo, with an entry or two of each family, and the page that the whole of it writes."""

import re

import pytest

from tests.opinfo import known, page

SAMPLE = """
    add arange block_diag cat cumsum einsum gather gradient histogram i0 index_put matmul median slice_scatter tanh
    nn.functional.conv_transpose1d nn.functional.cross_entropy nn.functional.layer_norm nn.functional.pad.reflect
    fft.rfft linalg.cholesky signal.windows.kaiser
"""


def verdict_on(name, *dtypes):
    from tests.opinfo.measure import entries, measure

    return measure(entries()[name], dtypes)


@pytest.mark.peers
@pytest.mark.parametrize("name", SAMPLE.split())
def test_entry_passes(torch, name):
    verdict = verdict_on(name, "float32", "int64")
    assert verdict.status == "passes", verdict.notes


OTHER_SAMPLES = {
    "16-bit": "addmm cumsum nn.functional.gelu nn.functional.layer_norm nn.functional.threshold softmax var",
    "complex": "acosh cumprod linalg.eigh linalg.lu linalg.qr linalg.svd nn.functional.conv1d tanh var",
    "modules": "nn.BatchNorm2d nn.Conv1d nn.FractionalMaxPool2d.saved nn.GRUCell nn.LazyConv1d nn.Embedding.saved",
    "optimizers": "optim.Adagrad optim.AdamW optim.LBFGS optim.Rprop optim.SGD",
}


@pytest.mark.peers
@pytest.mark.parametrize(("suite", "name"), [(x, name) for x, names in OTHER_SAMPLES.items() for name in names.split()])
def test_entry_of_another_suite_passes(torch, suite, name):
    from tests.opinfo.measure import measure
    from tests.opinfo.suites import SUITES

    verdict = measure(SUITES[suite].entries()[name], SUITES[suite].dtypes, most=12)
    assert verdict.status == "passes", verdict.notes


@pytest.mark.peers
@pytest.mark.parametrize(
    "name", ["arange", "cumsum", "erfinv", "nn.functional.gelu", "nn.functional.scaled_dot_product_attention", "sinc"]
)
def test_edges(torch, name):
    from tests.opinfo.edges import faults
    from tests.opinfo.measure import entries

    assert not faults(entries()[name])


@pytest.mark.peers
def test_a_refusal_that_is_not_listed_fails(torch, monkeypatch):
    from tests.opinfo.refused import is_regression

    monkeypatch.delattr("evenflame.tanh")
    assert is_regression("operators", "tanh", verdict_on("tanh", "float32"))


@pytest.mark.peers
@pytest.mark.parametrize(
    ("fault", "check"),
    [
        (lambda x: x.tanh() * 1.001, "value"),
        (lambda x: x.tanh().double(), "type"),
        (lambda x: x.tanh().detach() + (x - x.detach()), "gradient"),
    ],
)
def test_a_fault_is_noticed(torch, monkeypatch, fault, check):
    monkeypatch.setattr("evenflame.tanh", fault)
    verdict = verdict_on("tanh", "float32")
    assert verdict.status == "wrong"
    assert f": {check}: " in verdict.notes[0]


def test_every_allowed_difference_is_documented():
    rows = re.findall(r"^\| (.+?) \|", page.PAGE.with_name("pytorch.md").read_text(), re.MULTILINE)
    assert {difference.where for difference in known.DIFFERENCES.values()} <= set(rows)
