"""Other people's libraries give on evenflame what they give on PyTorch."""

from pathlib import Path

import numpy as np
import pytest

from tests.processes import evenflame, python

PROGRAMS = Path(__file__).with_name("programs")


def assert_same_results(ours, theirs):
    assert list(ours) == list(theirs) != []
    for name, expected in theirs.items():
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(
                ours[name], expected, 0, 1e-4 * np.abs(expected).max(), err_msg=name, strict=True
            )
        else:
            np.testing.assert_array_equal(ours[name], expected, err_msg=name, strict=True)


@pytest.mark.peers
@pytest.mark.parametrize("program", ["language.py", "vision.py"])
def test_results_match_pytorchs(program, tmp_path):
    python(PROGRAMS / program, tmp_path / "theirs.npz")
    evenflame("run", PROGRAMS / program, tmp_path / "ours.npz")
    assert_same_results(np.load(tmp_path / "ours.npz"), np.load(tmp_path / "theirs.npz"))


@pytest.mark.peers
def test_transformers_own_tensor_parallelism_gives_the_one_process_logits(tmp_path):
    evenflame("run", "--nproc", 2, PROGRAMS / "tensor_parallel.py", tmp_path)
