"""ONNX Runtime's interface. One program runs on both engines, and the rest is what only ours does."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import evenflame as ef
from evenflame.onnx import runtime
from tests.onnx.models import floats, parse
from tests.processes import python

MODEL = """g (float[n, 4] x, float[4, 3] w) => (float[n, 3] y, int64[n] best) {
    y = MatMul(x, w)
    best = ArgMax <axis = 1, keepdims = 0> (y)
}"""
W, X = floats(4, 3), floats(5, 4)


@pytest.fixture
def path(tmp_path):
    model = parse(MODEL, w=W)
    model.producer_name, model.model_version = "maker", 7
    model.metadata_props.add(key="rate", value="22050")
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.fixture(params=["evenflame", pytest.param("onnxruntime", marks=pytest.mark.peers)])
def engine(request):
    return runtime if request.param == "evenflame" else __import__("onnxruntime")


def described(values):
    return [(x.name, x.type, x.shape) for x in values]


def test_a_session_describes_its_model(engine, path):
    session = engine.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    assert described(session.get_inputs()) == [("x", "tensor(float)", ["n", 4])]
    assert described(session.get_outputs()) == [("y", "tensor(float)", ["n", 3]), ("best", "tensor(int64)", ["n"])]
    assert described(session.get_overridable_initializers()) == [("w", "tensor(float)", [4, 3])]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.version) == ("maker", "g", 7)
    assert meta.custom_metadata_map == {"rate": "22050"} and session.get_providers() == ["CPUExecutionProvider"]


def test_a_run_takes_and_gives_arrays(engine, path):
    session = engine.InferenceSession(path)
    y, best = session.run(None, {"x": X})
    np.testing.assert_allclose(y, X @ W, atol=1e-6, strict=True)
    assert y.flags.writeable and best.tolist() == y.argmax(1).tolist()
    for given in (X.tolist(), np.asfortranarray(X), X[::-1].copy()[::-1], engine.OrtValue.ortvalue_from_numpy(X)):
        (again,) = session.run(["y"], {"x": given})
        np.testing.assert_array_equal(again if isinstance(again, np.ndarray) else again.numpy(), y)
    np.testing.assert_allclose(session.run(["y"], {"x": X, "w": 2 * W})[0], 2 * y)
    assert session.run(["best"], {"x": X[:0]})[0].shape == (0,)


def test_bound_buffers_and_asynchronous_runs(engine, path):
    options = engine.SessionOptions()
    options.intra_op_num_threads = 2
    session, y, done, replies = engine.InferenceSession(path, options), np.zeros((5, 3), "f"), threading.Event(), []
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    np.testing.assert_allclose(y, X @ W, atol=1e-6)
    session.run_async(["y"], {"x": X}, lambda *reply: (replies.extend(reply), done.set()), "mine")
    assert done.wait(60) and replies[1:] == ["mine", ""] and (replies[0][0] == y).all()


def test_many_threads_meet_many_lengths(path):
    session, rows = ef.onnx.InferenceSession(path), floats(60, 4)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda n: session.run(["y"], {"x": rows[:n]})[0], [*range(1, 61)] * 2))
    assert all((y == results[-1][: len(y)]).all() for y in results)


def test_faults_raise_onnx_runtimes_errors(path):
    session, stopped = runtime.InferenceSession(path), runtime.RunOptions(terminate=True)
    for kind, complaint, call in [
        (runtime.InvalidArgument, "float32", lambda: session.run(None, {"x": X.astype(float)})),
        (runtime.InvalidArgument, "missing", lambda: session.run(None, {})),
        (runtime.InvalidArgument, "no output 'z'", lambda: session.run(["z"], {"x": X})),
        (runtime.Fail, "terminate", lambda: session.run(None, {"x": X}, stopped)),
        (runtime.NoSuchFile, "absent", lambda: runtime.InferenceSession(path.with_name("absent"))),
        (runtime.InvalidProtobuf, "truncated", lambda: runtime.InferenceSession(path.read_bytes()[:50])),
    ]:
        with pytest.raises(kind, match=complaint):
            call()


def test_an_option_that_cannot_be_honoured_raises(path):
    options = runtime.SessionOptions
    for call in [
        lambda: options().add_session_config_entry("session.set_denormal_as_zero", "1"),
        lambda: options().add_session_config_entry("optimization.enable_gelu_approximation", "1"),
        lambda: options().register_custom_ops_library("ops.so"),
        lambda: runtime.InferenceSession(path, options(enable_profiling=True)),
        lambda: runtime.InferenceSession(path, options(optimized_model_filepath="out.onnx")),
        lambda: runtime.InferenceSession(path, providers=["CUDAExecutionProvider"]),
    ]:
        with pytest.raises(NotImplementedError):
            call()
    with pytest.warns(UserWarning, match="CUDA"):
        runtime.InferenceSession(path, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])


def test_the_command_answers_to_the_name_onnxruntime(path):
    (app := path.with_name("app.py")).write_text(
        "import sys, numpy, onnxruntime\n"
        "from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument\n"
        "session = onnxruntime.InferenceSession(sys.argv[1])\n"
        "print(type(session).__module__, session.run(None, {'x': numpy.ones((2, 4), 'f')})[0].shape)\n"
    )
    assert python("-m", "evenflame", "run", "--onnxruntime", app, path).stdout == "evenflame.onnx (2, 3)\n"
