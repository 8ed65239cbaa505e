import gzip
import re
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenflame._cli.demo import data
from evenflame._cli.demo.idx import read_idx
from evenflame._cli.main import main
from evenflame._codegen.targets import supported_targets
from tests.processes import evenflame

IMAGES = (np.arange(20 * 4 * 6).reshape(20, 4, 6) % 251).astype("u1")
LABELS = (np.arange(20) % 3).astype("u1")


def idx(array):
    code = {"u1": 8, "i2": 11, "f4": 13}[array.dtype.str[1:]]
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(idx(IMAGES))
    (tmp_path / "train-labels.idx1-ubyte.gz").write_bytes(gzip.compress(idx(LABELS)))
    return tmp_path


@pytest.mark.parametrize(("target", "count"), [(supported_targets()[0], 3), (supported_targets()[-1], 1)])
def test_the_demo_learns_and_reaches_the_published_digest(target, count):
    printed = evenflame("demo", EVENFLAME_ISA=target.name, EVENFLAME_NUM_THREADS=count).stdout
    assert float(re.findall(r"accuracy ([\d.]+)%", printed)[-1]) >= 97
    assert "This is the published digest" in printed


def test_the_demo_trains_on_a_folder(folder, capsys):
    assert main(["demo", "--data", str(folder), "--epochs", "1"]) == 0
    assert "16 images of 4x6, holding out 4" in capsys.readouterr().out


@pytest.mark.parametrize("array", [IMAGES, IMAGES.astype("i2") * -3, IMAGES.astype("f4") / 3])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_files_read_whatever_their_name(array, pack, tmp_path):
    (tmp_path / "file.gz").write_bytes(pack(idx(array)))
    np.testing.assert_array_equal(read_idx(tmp_path / "file.gz"), array)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "truncated"),
        (idx(IMAGES)[:-1], "truncated"),
        (gzip.compress(idx(IMAGES))[:-9], "truncated"),
        (idx(IMAGES) + b"\0", "holds more"),
        (b"<html>", "not an IDX file"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "over the limit"),
        (idx(IMAGES[:7]), "there are 7 images"),
        (idx(LABELS), "must hold finite images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line(content, message, folder, capsys):
    (folder / "train-images-idx3-ubyte").write_bytes(content)
    assert main(["demo", "--data", str(folder)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and str(folder) in line


def test_two_candidates_are_named(folder):
    (folder / "._train-images-idx3-ubyte").touch()
    (folder / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES)))
    data.load(folder)
    (folder / "other-train-images-idx3-ubyte").touch()
    with pytest.raises(ValueError, match=r"several.*other-train"):
        data.load(folder)


@given(st.sampled_from([bytes, gzip.compress]), st.integers(0, 40), st.binary(max_size=4), st.integers(0, 4))
def test_a_mutated_file_loads_or_is_refused(tmp_path_factory, pack, at, inserted, removed):
    path, content = tmp_path_factory.getbasetemp() / "mutated", pack(idx(IMAGES))
    path.write_bytes(content[:at] + inserted + content[at + removed :])
    try:
        assert read_idx(path).nbytes <= len(idx(IMAGES)) + 4
    except ValueError as error:
        assert str(path) in str(error)
