import argparse
import collections
import io
import os
import pickle
import random
import signal
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import evenflame as ef
from evenflame.serialization import CheckpointError, safe_globals
from tests.compare import as_array
from tests.processes import python

FIXTURES = Path(__file__).parents[1] / "fixtures"
both_formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "older"])


def contents(t):
    grid = t.arange(12.0).view(3, 4)
    noted = t.nn.Parameter(t.ones(2))
    noted.note = "kept"
    tensors = {
        "grid": grid,
        "column": grid.T[1],
        "repeated": grid[2].expand(2, 4),
        "empty": t.zeros(0, 3),
        "scalar": t.tensor(7),
        "parameter": noted,
        **{name: grid.to(getattr(t, name)) for name in ("bfloat16", "float16", "float64", "int8", "bool")},
    }
    plain = [t.float16, grid.shape, t.device("cpu"), {1}, b"\xff", collections.Counter("aa"), 1j, None]
    return collections.OrderedDict(tensors=tensors, plain=plain)


def check_contents(t, loaded):
    expected = contents(t)
    assert loaded["plain"] == expected["plain"]
    for name, wanted in expected["tensors"].items():
        found = loaded["tensors"][name]
        assert (type(found), found.dtype, found.stride()) == (type(wanted), wanted.dtype, wanted.stride())
        assert found.requires_grad == wanted.requires_grad
        np.testing.assert_array_equal(as_array(found), as_array(wanted), strict=True)
    assert loaded["tensors"]["parameter"].note == "kept"
    loaded["tensors"]["grid"][2, 1] = -1
    assert loaded["tensors"]["column"][2] == loaded["tensors"]["repeated"][1, 1] == -1


def saved(x, zipped=True, t=ef):
    t.save(x, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    return file.getvalue()


def loaded(data, **options):
    return ef.load(io.BytesIO(data), **options)


def rezipped(data, edit=lambda name, record: record, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file := io.BytesIO(), "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, edit(name, old.read(name)))
    return file.getvalue()


def with_pickle(edit, x=None):
    return rezipped(saved(x), lambda name, record: edit(record) if name.endswith(".pkl") else record)


@both_formats
@pytest.mark.parametrize("weights_only", [True, False])
def test_round_trip(zipped, weights_only):
    check_contents(ef, loaded(saved(contents(ef), zipped), weights_only=weights_only))


@pytest.mark.parametrize("name", ["checkpoint_v3.pt", "checkpoint_v1001.pt"])
def test_opens_files_of_earlier_releases(name):
    check_contents(ef, ef.load(FIXTURES / name))


@pytest.mark.peers
@both_formats
def test_files_pass_both_ways(torch, zipped):
    check_contents(torch, torch.load(io.BytesIO(saved(contents(ef), zipped))))
    check_contents(ef, loaded(saved(contents(torch), zipped, torch)))


@pytest.mark.peers
def test_whole_models_pass_both_ways(torch):
    for writer, reader in [(ef, torch), (torch, ef)]:
        writer.manual_seed(0)
        nn, x = writer.nn, writer.ones(2, 1, 4, 4)
        model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 3)).eval()
        model.append(nn.TransformerEncoderLayer(3, 1, 4).eval())
        model.activation = nn.functional.relu
        twin = reader.load(io.BytesIO(saved(model, t=writer)), weights_only=False)
        assert twin.activation is reader.nn.functional.relu
        np.testing.assert_allclose(as_array(twin(reader.ones(2, 1, 4, 4))), as_array(model(x)), atol=1e-5)


@pytest.mark.peers
def test_pytorch_maps_our_files_and_reads_rarer_tensors(torch, tmp_path):
    ones = ef.ones(2)
    ef.save([ones, ones.view(ef.int32), ones.to(ef.uint16), ones.to("meta")], tmp_path / "x.pt")
    floats, bits, shorts, meta = torch.load(tmp_path / "x.pt", mmap=True)
    assert (bits.tolist(), shorts.tolist(), meta.is_meta) == ([0x3F800000] * 2, [1, 1], True)
    assert bits.data_ptr() == floats.data_ptr()


def test_mapped_tensors_are_aligned_and_leave_the_file_alone(tmp_path):
    ef.save(contents(ef), path := tmp_path / "x.pt")
    mapped = ef.load(path, mmap=True)
    assert mapped["tensors"]["int8"].data_ptr() % 64 == 0
    check_contents(ef, mapped)
    assert path.read_bytes() == saved(contents(ef))


def test_reads_an_archive_that_was_compressed_again():
    check_contents(ef, loaded(rezipped(saved(contents(ef)), compression=zipfile.ZIP_DEFLATED)))


@pytest.mark.parametrize("mmap", [False, True])
def test_reads_safetensors(tmp_path, mmap):
    arrays = {"a": np.arange(6, dtype="f4").reshape(2, 3), "b": np.array(True), "c": np.zeros((0, 2), "i8")}
    safetensors.numpy.save_file(arrays, path := tmp_path / "model.safetensors", {"format": "pt"})
    for name, tensor in ef.load(path, mmap=mmap).items():
        np.testing.assert_array_equal(tensor.numpy(), arrays.pop(name), strict=True)
    assert not arrays


def test_gpu_files_need_a_map_location():
    data = with_pickle(lambda text: text.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:1"), ef.ones(2))
    with pytest.raises(RuntimeError, match=r"cuda:1.*map_location"):
        loaded(data)
    for where in ("cpu", ef.device("cpu"), {"cuda:1": "cpu"}, lambda storage, location: storage):
        assert loaded(data, map_location=where).tolist() == [1, 1]
    assert loaded(data, map_location="meta").is_meta


def test_classes_load_only_when_declared_safe():
    data = saved([argparse.Namespace(rate=2), ef.nn.Linear(2, 3)])
    with safe_globals([argparse.Namespace, ef.nn.Linear]):
        settings, layer = loaded(data)
    assert (settings.rate, layer(ef.ones(2)).shape) == (2, (3,))
    with pytest.raises(pickle.UnpicklingError, match=r"argparse\.Namespace"):
        loaded(data)


@both_formats
def test_runs_no_code_from_the_file(tmp_path, zipped):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(pickle.UnpicklingError, match="mkdir"):
        loaded(saved(MakesFolder(), zipped))
    assert not any(tmp_path.iterdir())


def one_safetensor():
    return safetensors.numpy.save({"a": np.ones(3, "f4")})


def edited_tensor(old, new):
    return with_pickle(lambda text: text.replace(old, new), ef.ones(77))


BAD_FILES = {
    "Git LFS pointer": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "HTML": lambda: b"\n<!DOCTYPE html>",
    "plain pickle": lambda: pickle.dumps({}),
    "neither a checkpoint": lambda: b"hello",
    "zip archive is truncated": lambda: saved(ef.ones(99))[:-30],
    "truncated or damaged: storage 0": lambda: saved(ef.ones(99), False)[:-3],
    "truncated or damaged: tensor 'a'": lambda: one_safetensor()[:-1],
    "should lie at bytes 0 to 36": lambda: one_safetensor().replace(b"[3]", b"[9]"),
    "checksum": lambda: saved(ef.ones(9)).replace(b"\x80?", b"\x81?", 1),
    "lacks data.pkl": lambda: saved(1).replace(b"data.pkl", b"data.npy"),
    "format version 99": lambda: rezipped(saved(1), lambda name, record: b"99" if "version" in name else record),
    "its tensors say 400": lambda: edited_tensor(b"K\x4dt", b"K\x64t"),
    "needs 400 bytes, but its storage has 308": lambda: edited_tensor(b"K\x4d\x85", b"K\x64\x85"),
    "sets the state": lambda: with_pickle(lambda text: text[:-1] + b"N}V_offset\nK\1s\x86b.", ef.ones(1)),
    "other than plain data": lambda: with_pickle(lambda _: b"cbuiltins\nbytearray\nJ\xff\xff\xff\x7f\x85R."),
    "nested over 100": lambda: with_pickle(lambda _: b"})" + b"\x85" * 200_000 + b"Ns."),
    "repeat beyond reason": lambda: with_pickle(lambda _: b"})" + b"2\x86" * 60 + b"Ns."),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(cause):
    with pytest.raises(CheckpointError, match=cause):
        loaded(BAD_FILES[cause]())


@pytest.mark.parametrize("kind", ["zip", "pickle", "older", "safetensors"])
def test_random_damage_gives_a_clear_error_or_usable_tensors(kind):
    rng, tensors = random.Random(0), {"a": ef.arange(6.0).view(2, 3).T, "b": ef.nn.Parameter(ef.ones(2))}
    whole = one_safetensor() if kind == "safetensors" else saved(tensors, kind != "older")

    def damage(data):
        at = rng.randrange(1, len(data))
        return (
            data[:at] + rng.choice([b"", b"\xff" * 4, rng.randbytes(1)]) + data[at + rng.choice([0, 1, 1, 4, 9999]) :]
        )

    refused = 0
    for _ in range(400):
        try:
            result = loaded(with_pickle(damage, tensors) if kind == "pickle" else damage(whole))
        except CheckpointError:
            refused += 1
            continue
        for x in result.values() if isinstance(result, dict) else ():
            if isinstance(x, ef.Tensor) and x.numel():
                assert x._offset + x._type.extent <= x.untyped_storage().nbytes()
    assert refused > 150


@pytest.mark.parametrize(("reaction", "status"), [("SIG_IGN", 1), ("SIG_DFL", -signal.SIGXFSZ)], ids=["full", "killed"])
def test_a_save_that_runs_out_of_room_leaves_the_old_file(tmp_path, reaction, status):
    ef.save("old", path := tmp_path / "x.pt")
    program = f"""
import resource, signal, sys, evenflame as ef
save, large = ef.save, ef.empty(1 << 20)
signal.signal(signal.SIGXFSZ, signal.{reaction})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
save(large, sys.argv[1])
"""
    python("-c", program, path, status=status)
    assert ef.load(path) == "old"
    assert len(list(tmp_path.iterdir())) == 1 + (status < 0)


def test_saving_follows_links_and_keeps_permissions(tmp_path):
    (path := tmp_path / "x.pt").touch(0o600)
    (link := tmp_path / "latest.pt").symlink_to(path)
    ef.save("new", link)
    assert (link.is_symlink(), ef.load(path), path.stat().st_mode & 0o777) == (True, "new", 0o600)
