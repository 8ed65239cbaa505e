"""A quantized model stays near the original, and has the same bits however it is run."""

import copy
import subprocess
from pathlib import Path

import pytest

import evenflame as ef
from evenflame import nn
from evenflame._codegen.targets import NEON, TARGETS, WITH_BYTE_DOT, host_target
from evenflame.quantization import QuantizedModel, quantize
from tests.other_cpu import OTHER_ARCHITECTURE, build

FIXTURE = Path(__file__).parents[1] / "fixtures" / "quantized_v1.efgraph"


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2))
        self.body = nn.Sequential(nn.Conv2d(16, 16, 1), nn.ReLU(inplace=True), nn.Conv2d(16, 16, 3, padding=1))
        self.head = nn.Sequential(nn.Conv2d(16, 16, 3, groups=16), nn.Dropout(), nn.Flatten(), nn.Linear(64, 5))
        for statistic in (self.stem[1].running_mean, self.stem[1].weight.data):
            statistic.uniform_(-2, 2)

    def forward(self, images):
        x = self.stem(images)
        return self.head((self.body(x) + x).relu())


def error(actual, expected):
    return float((actual - expected.detach()).norm() / expected.detach().norm())


@pytest.fixture(scope="module")
def pair():
    ef.manual_seed(0)
    model = Network()
    quantized = quantize(model, (ef.randn(16, 3, 8, 8) for _ in range(4)))
    assert model.training
    assert not model.stem[1].num_batches_tracked
    return model.eval(), quantized


def test_it_is_near_the_original_and_holds_int8(pair):
    (model, quantized), x = pair, ef.randn(7, 3, 8, 8)
    assert 0 < error(quantized(x), model(x)) < 0.03
    assert "convolutions=4, int8 linears=1" in repr(quantized)
    assert {x.dtype for name, x in quantized.state_dict().items() if name.endswith("weight")} == {ef.int8}
    assert ef.equal(quantized(x)[2:3], quantized(x[2:3]))


def test_compiled_it_keeps_bytes_between_layers(pair):
    quantized, x = pair[1], ef.randn(3, 3, 8, 8)
    fast = ef.compile(quantized)
    assert all(ef.equal(fast(x), quantized(x)) for _ in range(6))
    nodes = [node for node in ef.compiler.explain(quantized, x).graph.nodes if not node.is_folded]
    # The input's conversion, three convolutions and a pool. Batch norm, ReLU and the shortcut are in epilogues.
    assert [node.results[0].type.dtype for node in nodes[:5]] == [ef.uint8] * 5
    assert sum("IntegerConvolution" in node.primitive.name for node in nodes[:5]) == 3


def test_every_way_of_saving_keeps_the_bits(pair, tmp_path):
    (model, quantized), x = pair, ef.randn(3, 3, 8, 8)
    ef.export.save(quantized.program, tmp_path / "model.efgraph")
    ef.save(quantized, tmp_path / "model.pt")
    program, other = ef.export.load(tmp_path / "model.efgraph"), quantize(model, [x * 9])
    fast = ef.compile(other)
    assert not any(ef.equal(fast(x), quantized(x)) for _ in range(6))
    other.load_state_dict(quantized.state_dict())
    again = ef.export.export(quantized, (x,)), ef.load(tmp_path / "model.pt", weights_only=False)
    for each in (program, QuantizedModel(program), *again, copy.deepcopy(quantized), other, other.program, fast):
        assert ef.equal(each(x), quantized(x))


def test_a_file_of_the_first_release_still_runs():
    """It is a 1x1 convolution that doubles, and then a linear that sums."""
    x = ef.linspace(-1, 2, 8).reshape(1, 2, 2, 2)
    assert float(ef.export.load(FIXTURE)(x)) == pytest.approx(2 * float(x.sum()), abs=0.1)


MAIN = """
#include "model.h"
int main(void) {
    static float in[MODEL_INPUT0_ELEMENTS], out[MODEL_OUTPUT0_ELEMENTS];
    model_t model;
    if (model_open(&model, "model.weights", 2) || !fread(in, sizeof in, 1, stdin)) return 1;
    return model_run(&model, in, out) || !fwrite(out, sizeof out, 1, stdout);
}
"""
BUNDLES = {None: TARGETS[host_target().name], OTHER_ARCHITECTURE.name: OTHER_ARCHITECTURE}
if host_target().byte_dot == "avx512vnni":
    BUNDLES["avx512-vnni"] = host_target()
if OTHER_ARCHITECTURE is NEON or host_target().byte_dot:
    BUNDLES["aarch64-dotprod"] = WITH_BYTE_DOT["neon"]


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_has_the_same_bits_and_only_its_targets_instructions(pair, name, tmp_path):
    quantized, target, x = pair[1], BUNDLES[name], ef.randn(2, 3, 8, 8)
    ef.compiler.bundle(quantized.program, tmp_path, name, sizes={"batch": 2})
    (tmp_path / "main.c").write_text(MAIN)
    command = build(target, tmp_path, "-Wall", "-Werror", "main.c", "model.o")
    ran = subprocess.run(command, input=x.numpy().tobytes(), capture_output=True, cwd=tmp_path, check=True)
    assert ran.stdout == quantized(x).numpy().tobytes()
    tool = (
        f"{target.architecture}-linux-gnu-objdump"
        if target.architecture == OTHER_ARCHITECTURE.architecture
        else "objdump"
    )
    listing = subprocess.run([tool, "-d", "model.o"], capture_output=True, text=True, cwd=tmp_path, check=True).stdout
    assert ("vpdp" in listing or "sdot" in listing) == bool(target.byte_dot)


def test_attention_projections_are_quantized_and_lengths_may_vary():
    model = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval()
    quantized, x = quantize(model, [{"src": ef.randn(8, length, 32)} for length in (5, 9)]), ef.randn(3, 20, 32)
    assert "linears=4" in repr(quantized)
    assert 0 < error(quantized(x), model(x)) < 0.02


def test_a_loud_channel_does_not_drown_the_others():
    layer, loudness = nn.Linear(16, 8, bias=False), ef.tensor([16.0] + [1.0] * 15)
    layer.weight.data /= loudness
    x = (ef.rand(256, 16) - 0.5) * loudness
    assert error(quantize(layer, [x])(x), layer(x)) < 0.015


def test_skipped_layers_stay_in_floats(pair):
    quantized = quantize(pair[0], [ef.randn(2, 3, 8, 8)], skip=["stem", "head.3.weight"], dynamic_shapes={})
    assert "convolutions=3, int8 linears=0" in repr(quantized)


def test_zeros_shared_layers_and_half_precision():
    layer = nn.Linear(4, 4).bfloat16()
    layer.weight.data[0] = 0
    model, x = nn.Sequential(layer, layer), ef.randn(64, 4).bfloat16()
    assert error(quantize(model, [x])(x).float(), model(x).float()) < 0.03
    assert ef.equal(quantize(layer, [x * 0])(x * 0), layer(x * 0))


@pytest.mark.parametrize(
    ("model", "samples", "options", "kind", "message"),
    [
        (nn.Linear(2, 2), [], {}, ValueError, "no samples"),
        (nn.Linear(2, 2), ef.ones(3, 2), {}, TypeError, r"pass \[batch\]"),
        (nn.Linear(2, 2), [ef.full((3, 2), ef.nan)], {}, ValueError, "NaN or infinity.*'weight'"),
        (nn.Linear(2, 2), [ef.ones(3, 2), ef.ones(2)], {}, ValueError, "another kind"),
        (nn.Linear(2, 2), [ef.ones(3, 2)], {"skip": ["head"]}, ValueError, "skip must list"),
        (nn.ReLU(), [ef.ones(3, 2)], {}, ValueError, "no floating-point convolution or linear"),
    ],
)
def test_bad_requests_are_explained(model, samples, options, kind, message):
    with pytest.raises(kind, match=message):
        quantize(model, samples, **options)
