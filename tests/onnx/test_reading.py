"""Files that are damaged, hostile or beyond us."""

import contextlib
import io
import random

import numpy as np
import onnx
import pytest

import evenflame as ef
from evenflame._core.mapped_files import MappedFile
from evenflame.onnx._lean import lean_model
from tests.onnx.models import assert_all_match, floats, parse

LAYER = """layer (float[n, 4] x) => (float[n, 300] y) {
    product = MatMul(x, w)
    shape = Shape(product)
    flat = Flatten <axis = 0> (product)
    back = Reshape(flat, shape)
    y = LeakyRelu <alpha = 0.5> (back)
}"""


def with_external_data(folder, location="weights.bin"):
    folder.mkdir(exist_ok=True)
    onnx.save(parse(LAYER, w=floats(4, 300)), folder / "model.onnx", save_as_external_data=True, location="weights.bin")
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_a_model_loads_from_a_path_a_file_bytes_and_external_data(tmp_path):
    data, x = parse(LAYER, w=floats(4, 300)).SerializeToString(), floats(2, 4)
    (tmp_path / "whole.onnx").write_bytes(data)
    product = x @ floats(4, 300)
    for source in (data, io.BytesIO(data), str(tmp_path / "whole.onnx"), with_external_data(tmp_path)):
        assert_all_match(ef.onnx.load(source)(x), np.where(product < 0, product / 2, product))


def test_large_weights_are_read_from_a_path_as_they_are_from_bytes(tmp_path):
    text = "g (float[n, 200] x) => (float[n, 90] y) { p = MatMul(x, v) q = Add(p, b) y = MatMul(q, w) }"
    weights, x = {"v": floats(200, 300), "b": floats(300), "w": floats(300, 90)}, floats(2, 200)
    (path := tmp_path / "model.onnx").write_bytes(data := parse(text, **weights).SerializeToString())
    assert [x.HasField("raw_data") for x in lean_model(path).graph.initializer] == [False, True, False]
    assert_all_match(ef.onnx.load(path)(x), (x @ weights["v"] + weights["b"]) @ weights["w"], 1e-3)
    assert ef.digest(ef.onnx.load(path)) == ef.digest(ef.onnx.load(data))
    for length in (1, 30, len(data) // 2, len(data) - 100, len(data) - 1):
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match="truncated"):
            ef.onnx.load(path)


def test_a_digest_covers_the_weights():
    models = [ef.onnx.load(parse(LAYER, w=floats(4, 300, seed=seed))) for seed in (0, 0, 1)]
    for first, same, other in (models, map(ef.nn.Sequential, models)):
        assert ef.digest(first) == ef.digest(same) != ef.digest(other)


def test_a_hubs_cache_of_links_is_one_folder(tmp_path):
    with_external_data(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    assert ef.onnx.load(tmp_path / "snapshot" / "model.onnx")(floats(1, 4)).shape == (1, 300)


def test_a_hubs_shared_blobs_are_its_own_but_no_other_folder_is(tmp_path):
    made, snapshot = with_external_data(tmp_path / "made").parent, tmp_path / "hub/models--a--b/snapshots/0123/onnx"
    expected = ef.onnx.load(made / "model.onnx")(floats(3, 4))
    snapshot.mkdir(parents=True)
    for name in ("model.onnx", "weights.bin"):
        (blob := tmp_path / "hub/blobs" / name[:2] / name).parent.mkdir(parents=True)
        blob.write_bytes((made / name).read_bytes())
        (snapshot / name).symlink_to(blob)
    assert ef.equal(ef.onnx.load(snapshot / "model.onnx")(floats(3, 4)), expected)
    (snapshot / "weights.bin").unlink()
    (snapshot / "weights.bin").symlink_to(made / "weights.bin")
    with pytest.raises(ValueError, match="leaves the model's folder"):
        ef.onnx.load(snapshot / "model.onnx")


@pytest.mark.parametrize("shift", range(4))
def test_a_read_only_file_is_mapped_and_another_may_be_overwritten(shift, tmp_path):
    model, x = parse(LAYER.replace("300", "5000"), w=floats(4, 5000)), floats(7, 4)
    model.doc_string = "x" * shift  # Weights lie at any offset in a file.
    for name in ("mapped", "read"):
        (tmp_path / name).write_bytes(model.SerializeToString())
    (tmp_path / "mapped").chmod(0o444)
    mapped, read = ef.onnx.load(tmp_path / "mapped"), ef.onnx.load(tmp_path / "read")
    (tmp_path / "read").write_bytes(b"")
    assert isinstance(mapped._graph.constants["w"]._storage.owner, MappedFile)
    for rows in (x, x[:1]):
        assert ef.digest(mapped(rows)) == ef.digest(read(rows)) == ef.digest(ef.onnx.load(model)(rows))


@pytest.mark.parametrize("location", ["../outside.bin", "{parent}/outside.bin", "link.bin", "inner/../../outside.bin"])
def test_external_data_may_not_leave_the_folder(location, tmp_path):
    (tmp_path / "outside.bin").write_bytes(floats(4, 300).tobytes())
    path = with_external_data(tmp_path / "model", location.format(parent=tmp_path))
    (path.parent / "link.bin").symlink_to(tmp_path / "outside.bin")
    with pytest.raises(ValueError, match="leaves the model's folder"):
        ef.onnx.load(path)


def test_external_data_must_be_there_and_whole(tmp_path):
    path = with_external_data(tmp_path)
    with pytest.raises(ValueError, match="loaded from its path"):
        ef.onnx.load(path.read_bytes())
    (tmp_path / "weights.bin").write_bytes(bytes(100))
    with pytest.raises(ValueError, match="truncated"):
        ef.onnx.load(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(FileNotFoundError, match=r"weights\.bin"):
        ef.onnx.load(path)


def test_every_truncation_is_refused():
    data = parse(LAYER.replace("300", "2"), w=floats(4, 2)).SerializeToString()
    for length in range(len(data)):
        with pytest.raises(ValueError, match="not a valid ONNX model"):
            ef.onnx.load(data[:length])


def test_damaged_files_are_refused_or_run():
    data, chooser = parse(LAYER.replace("300", "2"), w=floats(4, 2)).SerializeToString(), random.Random(0)
    loaded = 0
    for _ in range(3000):
        damaged = bytearray(data)
        for _ in range(chooser.randint(1, 3)):
            damaged[chooser.randrange(len(data))] = chooser.choice([0, 1, 7, 127, 128, 255, chooser.randrange(256)])
        try:
            module = ef.onnx.load(damaged)
        except (ValueError, NotImplementedError):
            continue
        loaded += 1
        with contextlib.suppress(ValueError, TypeError, RuntimeError, IndexError):
            module(floats(3, 4))
    assert loaded > 100


@pytest.mark.parametrize(
    ("nodes", "complaint"),
    [
        ("a = Add(x, b)  b = Neg(a)  y = Neg(b)", "cycle"),
        ("y = Add(x, y)", "cycle"),
        ("y = Neg(nowhere)", "nothing defines the value 'nowhere'"),
        ("y = Neg(x)  y = Abs(x)", "defined twice"),
        ("y = Add(x)", "cannot have 1 inputs"),
        ("y = Concat(x, x)", "lacks the attribute axis"),
        ('y = Softmax <axis = "last"> (x)', "wrong type"),
    ],
)
def test_a_malformed_graph_is_refused(nodes, complaint):
    with pytest.raises(ValueError, match=complaint):
        ef.onnx.load(parse(f"g (float[2] x) => (float[2] y) {{ {nodes} }}"))


def test_a_tensor_must_hold_what_its_shape_says():
    model = parse(LAYER, w=floats(4, 300))
    model.graph.initializer[0].dims[:] = 1 << 20, 1 << 20
    with pytest.raises(ValueError, match="needs 4398046511104 bytes, but has 4800"):
        ef.onnx.load(model)


def with_functions(bodies):
    header = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    functions = "".join(f"{header} f{at} (x) => (y) {{ {body} }}" for at, body in enumerate(bodies))
    return parse("g (float[2] x) => (float[2] y) { y = own.f0(x) }" + functions, domains=["own"])


def test_functions_may_neither_recur_nor_explode():
    with pytest.raises(ValueError, match="calls itself"):
        ef.onnx.load(with_functions(["y = own.f1(x)", "y = own.f0(x)"]))
    with pytest.raises(ValueError, match="over the limit"):
        ef.onnx.load(with_functions([*(f"h = own.f{at}(x)  y = own.f{at}(h)" for at in range(1, 40)), "y = Neg(x)"]))


def test_unsupported_operators_are_listed_at_once():
    text = """g (float[2] x, bool c) => (float[2] y) {
        a = vendor.Mystery(x)
        b = vendor.Mystery(a)
        small = Cast <to = 17> (b)
        y = If (c) <then_branch = t () => (float[2] z) { z = vendor.Hidden(b) },
                    else_branch = e () => (float[2] z) { z = Cast <to = 1> (small) }>
    }"""
    with pytest.raises(ef.onnx.UnsupportedOperatorError, match='fallback="onnxruntime"') as caught:
        ef.onnx.load(parse(text, opset=19, domains=["vendor"]))
    assert caught.value.operators == {"Cast on float8e4m3fn": 2, "vendor.Hidden": 1, "vendor.Mystery": 2}
