"""Files as people really save them, written by one framework and read by the other."""

import copy
import io
import pickle
import pickletools
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest

import evenflame as ef
from tests.compare import as_array
from tests.processes import evenflame, python

FIXTURES = Path(__file__).parents[1] / "fixtures"


def saved(t, x):
    t.save(x, file := io.BytesIO())
    return file.getvalue()


def passed(writer, reader, x):
    data = saved(writer, x)
    assert b"evenflame" not in zipfile.ZipFile(io.BytesIO(data)).read("archive/data.pkl")
    return reader.load(io.BytesIO(data), weights_only=False)


@pytest.fixture(params=["to PyTorch", "from PyTorch"])
def pair(request, torch):
    with warnings.catch_warnings(action="ignore"):
        yield (ef, torch) if request.param == "to PyTorch" else (torch, ef)


FUNCTIONS = """
    tanh relu einsum conv2d absolute Tensor.add Tensor.split Tensor.relu_ fft.fft linalg.norm special.erf
    nn.functional.gelu nn.functional.logsigmoid nn.functional.relu nn.functional.softplus nn.functional.softmax
    nn.functional.cross_entropy nn.init.kaiming_normal_ nn.LazyLinear nn.LazyConv2d
    optim.AdamW optim.lr_scheduler.StepLR
"""


def lookup(t, path):
    for name in path.split("."):
        t = getattr(t, name)
    return t


@pytest.mark.peers
def test_functions_and_classes(pair):
    writer, reader = pair
    for path in FUNCTIONS.split():
        found, expected = passed(writer, reader, lookup(writer, path)), lookup(reader, path)
        # Here one function has several names, where PyTorch has a function for each.
        assert found is expected or path in ("absolute", "relu", "special.erf") or path.startswith("Tensor."), path
        assert callable(found)
    names = [name for name, x in vars(ef.nn).items() if isinstance(x, type) and hasattr(writer.nn, name)]
    for name in filter(lambda name: hasattr(reader.nn, name), names):
        assert passed(writer, reader, getattr(writer.nn, name)) is getattr(reader.nn, name)


@pytest.mark.peers
def test_results_of_operators(pair):
    writer, reader = pair
    x = writer.tensor([[1.0, 4], [3, 2]])
    best, factors, conjugate = passed(writer, reader, [x.max(0), writer.linalg.qr(x), (x * 1j).conj()])
    assert type(best) is reader.return_types.max and best.indices.tolist() == [1, 0]
    np.testing.assert_allclose(as_array(factors.Q @ factors.R), as_array(x), atol=1e-5)
    assert conjugate.tolist() == [[-1j, -4j], [-3j, -2j]]


def hooked(nn):
    layer = nn.Linear(4, 4)
    layer.handle = layer.register_forward_hook(slice)  # Any function that both processes can name.
    layer.handle.remove()
    return layer


MODELS = {
    "spectral norm": lambda nn: nn.utils.spectral_norm(nn.Linear(4, 3)),
    "weight norm": lambda nn: nn.utils.weight_norm(nn.Conv1d(2, 2, 3, padding=1, padding_mode="reflect")),
    "handle": hooked,
    "recurrent": lambda nn: nn.LSTM(4, 3, 2, bidirectional=True, proj_size=2),
    "encoder": lambda nn: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, activation="gelu"), 2),
    "others": lambda nn: nn.Sequential(
        nn.AvgPool1d(1), nn.ZeroPad1d(1), nn.Upsample(scale_factor=2), nn.RReLU(), nn.Hardsigmoid(), nn.AlphaDropout()
    ).extend([nn.Unflatten(0, (1, 3)), nn.PixelUnshuffle(2), nn.ChannelShuffle(2), nn.Unfold(1), nn.Flatten()]),
    "adaptive": lambda nn: nn.ModuleDict({"head": nn.AdaptiveLogSoftmaxWithLoss(4, 6, [2], 2.0)})["head"].tail[0],
}


@pytest.mark.peers
@pytest.mark.parametrize("name", MODELS)
def test_whole_models(pair, name):
    writer, reader = pair
    model = MODELS[name](writer.nn).eval()
    twin = passed(writer, reader, model)
    twin.load_state_dict(twin.state_dict())
    outputs = [net(t.linspace(-1, 1, 24).view(3, 2, 4)) for net, t in [(model, writer), (twin, reader)]]
    found, expected = (as_array(y[0]) for y in outputs)
    # An untrained spectral norm divides by a random estimate, so the outputs may have any scale.
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.peers
def test_a_lazy_model_that_has_not_run(pair):
    writer, reader = pair
    twin = passed(writer, reader, writer.nn.Sequential(writer.nn.LazyLinear(3), writer.nn.LazyBatchNorm1d()))
    assert twin(reader.ones(2, 5)).shape == (2, 3) and type(twin[0]) is reader.nn.Linear


@pytest.mark.peers
def test_generators(torch):
    ours = ef.Generator().manual_seed(5)
    theirs = passed(ef, torch, ours)
    assert torch.equal(torch.rand(3, generator=theirs), torch.rand(3, generator=torch.Generator().manual_seed(5)))

    def resumed():
        with pytest.warns(UserWarning, match="stream differs"):
            twins = passed(torch, ef, theirs), ef.Generator().set_state(ef.tensor(theirs.get_state().numpy()))
        assert twins[0].initial_seed() == 5
        first, second = (ef.rand(3, generator=twin).tolist() for twin in twins)
        assert first == second
        return first

    earlier = resumed()
    torch.rand(1, generator=theirs)
    assert earlier != resumed() != ef.rand(3, generator=ours).tolist()


def test_a_saved_generator_continues_exactly_and_without_warning():
    ef.rand(3, generator=(generator := ef.Generator().manual_seed(-2)))
    with warnings.catch_warnings(action="error"), ef.serialization.safe_globals([ef.Generator]):
        twins = [ef.load(io.BytesIO(saved(ef, generator))), pickle.loads(pickle.dumps(generator)), copy.copy(generator)]
    expected = ef.rand(3, generator=generator)
    assert all(ef.equal(ef.rand(3, generator=twin), expected) for twin in twins)


def test_results_load_without_running_code():
    assert ef.load(io.BytesIO(saved(ef, ef.tensor([1, 5]).max(0)))).indices == 1


def test_opens_objects_that_release_0_1_saved():
    stored = ef.load(FIXTURES / "objects_v3.pt", weights_only=False)
    x = ef.ones(2, 3)
    assert ef.equal(ef.rand(2, generator=stored["generator"]), stored["next draws"])
    assert stored["max"].values.tolist() == [1, 1, 1]
    assert stored["lazy"](x).shape == (2, 4)
    stored["spectral"].load_state_dict(stored["spectral"].state_dict())
    assert ef.equal(stored["spectral"](x), stored["spectral output"])
    stored["spectral"].handle.remove()
    assert not stored["spectral"]._load_state_dict_pre_hooks


# It runs under either framework, with the file to read and the file to write.
PLAIN_PICKLES = """
import copy, pickle, sys, torch

class Tagged(torch.Tensor):
    pass

def contents():
    grid = torch.arange(6.0).view(2, 3)
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 1), torch.nn.ReLU())
    torch.nn.init.ones_(model[0].weight), torch.nn.init.ones_(model[0].bias)
    tensors = [grid, grid.T[1], grid.bfloat16(), grid.to(torch.uint16), torch.nn.Parameter(grid), grid.max(0).values]
    plain = [grid.dtype, grid.shape, grid.device, grid.layout, torch.tanh, torch.nn.functional.relu]
    return tensors + [grid.as_subclass(Tagged)], plain, model, grid.max(0), torch.__version__

def check(tensors, plain, model, best, version):
    expected = contents()
    for x, y in zip(tensors, expected[0], strict=True):
        assert (type(x), x.dtype, x.tolist(), x.requires_grad) == (type(y), y.dtype, y.tolist(), y.requires_grad)
    assert plain == expected[1], plain
    assert model(tensors[0]).tolist() == [[4], [13]] and best.indices.tolist() == [1, 1, 1] and version >= (2, 13)

for again in copy.deepcopy, lambda parts: [copy.copy(x) for x in parts], lambda x: pickle.loads(pickle.dumps(x, 2)):
    check(*again(contents())) if hasattr(torch, "digest") else None
if sys.argv[1] != "-":
    check(*pickle.load(open(sys.argv[1], "rb")))
pickle.dump(contents(), open(sys.argv[2], "wb"))
torch.save(contents(), sys.argv[2] + ".pt")
check(*torch.load(sys.argv[2] + ".pt", weights_only=False))
"""


def test_files_written_under_the_alias_name_nothing_of_ours(tmp_path):
    (script := tmp_path / "files.py").write_text(PLAIN_PICKLES)
    evenflame("run", script, "-", path := tmp_path / "ours")
    for data in (path.read_bytes(), zipfile.ZipFile(f"{path}.pt").read("archive/data.pkl")):
        texts = [text for _, text, _ in pickletools.genops(data) if isinstance(text, str)]
        assert [text for text in texts if "evenflame" in text] == ["2.13.0+evenflame"]


@pytest.mark.peers
def test_plain_pickles(tmp_path):
    (script := tmp_path / "files.py").write_text(PLAIN_PICKLES)
    evenflame("run", script, "-", tmp_path / "ours")
    python(script, tmp_path / "ours", tmp_path / "theirs")
    evenflame("run", script, tmp_path / "theirs", tmp_path / "again")
