import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evenflame as ef
from evenflame._tracing.comparison import compare
from evenflame._tracing.fingerprints import Fingerprinter
from tests.processes import ROOT

FIXTURE = ROOT / "tests/fixtures/version1.trace"
fingerprint = Fingerprinter()


def against_the_fixture(folder, content):
    (folder / "changed").write_bytes(content)
    return compare(FIXTURE, folder / "changed")


@pytest.mark.parametrize("dtype", [ef.bool, ef.int8, ef.bfloat16, ef.float32, ef.int64, ef.float64], ids=str)
def test_a_fingerprint_sees_any_element_and_its_place_but_not_the_layout(dtype, threads):
    x = (ef.arange(3 * 9001 * 2) % 7).view(3, 9001, 2).to(dtype)
    expected = fingerprint(x)
    with threads(3):
        assert fingerprint(x.transpose(1, 2).contiguous().transpose(1, 2)) == expected
    assert fingerprint(ef.stack([x, x], -1)[..., 1]) == expected
    assert fingerprint(x.roll(1, 1)) != expected
    x[-1, -1, -1] = 1
    assert fingerprint(x) != expected


def test_a_fingerprint_sees_one_nan_and_two_zeros():
    found = [fingerprint(x) for x in ef.tensor([0x7FC00000, -1, 0, -(2**31)], dtype=ef.int32).view(ef.float32)]
    assert found[0] == found[1] and len(set(found)) == 3


@pytest.mark.parametrize(
    "saved",
    [bytes, lambda text: codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n"), bytes.strip, lambda text: text + b"\n"],
)
def test_a_released_trace_opens_however_it_was_saved(saved, tmp_path):
    comparison = against_the_fixture(tmp_path, saved(FIXTURE.read_bytes()))
    assert comparison.identical and comparison.agreed == FIXTURE.read_text().count("\n[")


def test_a_trace_of_version_2_opens_and_its_operators_compare_with_those_of_version_1():
    comparison = compare(FIXTURE, FIXTURE.with_stem("version2"))
    assert comparison.identical and comparison.agreed == FIXTURE.read_text().count("\n[")


def test_every_prefix_of_a_trace_opens(tmp_path):
    whole = FIXTURE.read_bytes()
    for size in range(whole.index(b"\n"), len(whole) - 1, 7):
        assert "cut short" in against_the_fixture(tmp_path, whole[:size]).report()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: b"", "empty"),
        (lambda text: text.decode().encode("utf-16"), "UTF-16"),
        (lambda text: text.replace(b'"version": 1', b'"version": 9', 1), "version 9"),
        (lambda text: text.replace(b"\n[0,", b"\n[7,", 1), "line 3"),
        (lambda text: text.replace(b"\n[0,", b"\n" + b"[" * 100_000, 1), "not JSON"),
        (lambda text: text.replace(b"\n[0,", b"\n" + b" " * 2**21, 1), "over the limit"),
    ],
)
def test_a_bad_trace_is_refused_with_the_cause(change, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        against_the_fixture(tmp_path, change(FIXTURE.read_bytes()))


@given(st.integers(0, 1000), st.binary(max_size=3) | st.sampled_from([b"0", b" ", b"\\u001b"]), st.integers(0, 20))
def test_a_mutated_trace_is_compared_or_refused(tmp_path_factory, at, inserted, removed):
    whole = FIXTURE.read_bytes()
    try:
        report = against_the_fixture(
            tmp_path_factory.getbasetemp(), whole[:at] + inserted + whole[at + removed :]
        ).report()
    except ValueError as error:
        assert "changed" in str(error)
    else:
        assert report.replace("\n", "").isprintable()
