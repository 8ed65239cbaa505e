import re
import struct

import pytest

from tests.processes import ROOT, python

TEXT = "Größe: the quick brown fox jumps over the lazy dog.\n" * 20
SMALL = ["--steps", 40, "--width", 32, "--context", 16, "--sample", 10]


def language_model(path, *arguments, **options):
    return python(ROOT / "examples/language_model.py", path, *SMALL, *arguments, **options)


def test_the_segmenter_learns_and_draws(tmp_path):
    printed = python(ROOT / "examples/segmentation.py", "--steps", 60, "--size", 22, cwd=tmp_path).stdout
    assert float(re.search(r"accuracy ([\d.]+)", printed)[1]) > 0.88  # Background alone scores 0.8.
    assert struct.unpack(">II", (tmp_path / "segmentation.png").read_bytes()[16:24]) == (8 * 22, 3 * 22)


@pytest.mark.parametrize("model", ["lstm", "gru", "transformer"])
def test_the_language_model_learns_the_same_from_any_saving_of_a_text(model, tmp_path):
    (tmp_path / "clean").write_bytes(TEXT.encode())
    (tmp_path / "windows").write_bytes(TEXT.replace("\n", "\r\n").encode("utf-16"))
    printed = language_model(tmp_path / "clean", "--model", model, EVENFLAME_NUM_THREADS=1).stdout
    first, last = map(float, re.findall(r"loss ([\d.]+)", printed))
    assert last < 0.8 * first
    assert language_model(tmp_path / "windows", "--model", model, EVENFLAME_NUM_THREADS=3).stdout == printed


def test_the_language_model_names_an_unknown_encoding(tmp_path):
    (tmp_path / "old").write_bytes(TEXT.encode("cp1252"))
    assert "not UTF-8" in language_model(tmp_path / "old", status=1).stderr
