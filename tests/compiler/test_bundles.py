"""A plain C program gets the same bits, natively and on the other architecture."""

import subprocess

import pytest

import evenflame as ef
from evenflame import nn
from evenflame._codegen.targets import host_target
from tests.compiler.models import Attention, Residual
from tests.other_cpu import OTHER_ARCHITECTURE, build

MAIN = """
#include "model.h"

int main(void) {
    static float image[MODEL_INPUT0_ELEMENTS], scores[MODEL_OUTPUT0_ELEMENTS], states[MODEL_OUTPUT1_ELEMENTS];
    static int64_t tokens[MODEL_INPUT1_ELEMENTS];
    model_t model;
    const char *error = model_open(&model, "model.weights", 2);
    model.seed = 7;
    while (!error && fread(image, sizeof image, 1, stdin) && fread(tokens, sizeof tokens, 1, stdin)) {
        error = model_run(&model, image, tokens, scores, states);
        fwrite(scores, sizeof scores, 1, stdout);
        fwrite(states, sizeof states, 1, stdout);
    }
    model_close(&model);
    if (error) fputs(error, stderr);
    return error != NULL;
}
"""


class Both(nn.Module):
    def __init__(self):
        super().__init__()
        self.vision, self.text = Residual().eval(), Attention()
        self.small = ef.quantization.quantize_weights(nn.Sequential(nn.Embedding(11, 40), nn.Linear(40, 1)), bits=4)
        self.register_buffer("calls", ef.zeros(()))

    def forward(self, image, tokens):
        return self.vision(image) + self.calls.add_(1), nn.functional.dropout(self.text(tokens) + self.small(tokens))


def raw(tensors):
    return b"".join(x.detach().contiguous().numpy().tobytes() for x in tensors)


@pytest.mark.parametrize("target", [host_target(), OTHER_ARCHITECTURE], ids=lambda target: target.name)
def test_a_c_program_gets_the_same_bits(target, tmp_path):
    model, inputs = Both(), (ef.randn(3, 3, 6, 6), ef.randint(11, (2, 5)))
    program = ef.export.export(model, (inputs[0][:2], inputs[1]), dynamic_shapes=[{0: ef.export.Dim("batch")}, None])
    ef.compiler.bundle(program, tmp_path, target.name, sizes={"batch": 3})
    (tmp_path / "main.c").write_text(MAIN)
    command = build(target, tmp_path, "-Wall", "-Werror", "main.c", "model.o")

    def run(data):
        return subprocess.run(command, input=data, capture_output=True, cwd=tmp_path, timeout=100)

    ef.manual_seed(7)
    assert run(raw(inputs) * 2).stdout == raw([*model(*inputs), *model(*inputs)])
    assert b"index" in run(raw([inputs[0], inputs[1] + 11])).stderr
    weights = bytearray((tmp_path / "model.weights").read_bytes())
    weights[100] ^= 1
    (tmp_path / "model.weights").write_bytes(weights)
    assert b"damaged" in run(raw(inputs)).stderr


@pytest.mark.parametrize("options", [{"target": "riscv"}, {"name": "a b"}, {"sizes": {"batch": 2}}])
def test_bad_options_write_nothing(options, tmp_path):
    with pytest.raises(ValueError):
        ef.compiler.bundle(ef.export.export(ef.exp, (ef.ones(2),)), tmp_path / "bundle", **options)
    assert not list(tmp_path.iterdir())


def test_complex_arrays_and_the_weights_version(tmp_path):
    x, target = ef.randn(3, dtype=ef.complex64), host_target()
    ef.compiler.bundle(ef.export.export(lambda x: x * x, (x,)), tmp_path)
    (tmp_path / "main.c").write_text("""
        #include "model.h"
        int main(void) {
            float _Complex x[MODEL_INPUT0_ELEMENTS], y[MODEL_OUTPUT0_ELEMENTS];
            model_t model;
            if (!fread(x, sizeof x, 1, stdin) || model_open(&model, "model.weights", 1)) return 1;
            return model_run(&model, x, y) || !fwrite(y, sizeof y, 1, stdout);
        }
    """)
    command = build(target, tmp_path, "-Wall", "-Werror", "main.c", "model.o")
    assert subprocess.check_output(command, input=raw([x]), cwd=tmp_path, timeout=100) == raw([x * x])
    assert (tmp_path / "model.weights").read_bytes().startswith(b"EFWEIGHT\1\0\0\0")


RESIZING = """
#include "model.h"

int main(void) {
    static float image[MODEL_INPUT0_ELEMENTS], scores[MODEL_OUTPUT0_ELEMENTS], states[MODEL_OUTPUT1_ELEMENTS];
    static int64_t tokens[MODEL_INPUT1_ELEMENTS];
    int64_t sizes[2];
    model_t model;
    const char *error = model_open(&model, "model.weights", 2);
    model.seed = 7;
    if (!error && !model_run(&model, image, tokens, scores, states)) return 2;
    while (!error && fread(sizes, sizeof sizes, 1, stdin) && !(error = model_resize(&model, sizes[0], sizes[1]))) {
        if (!fread(image, 4 * 3 * 6 * sizes[0], 1, stdin) || !fread(tokens, 8 * 2 * sizes[1], 1, stdin)) return 3;
        error = model_run(&model, image, tokens, scores, states);
        fwrite(scores, 4, model.output0_shape[0] * model.output0_shape[1], stdout);
        fwrite(states, 4, model.output1_shape[0] * model.output1_shape[1] * model.output1_shape[2], stdout);
    }
    model_close(&model);
    if (error) fputs(error, stderr);
    return error != NULL;
}
"""


def test_sizes_within_bounds(tmp_path):
    model, Dim = Both(), ef.export.Dim
    shapes = [{0: Dim("batch"), 2: Dim("height")}, {1: Dim("length")}]
    program = ef.export.export(model, (ef.randn(2, 3, 6, 6), ef.randint(11, (2, 5))), dynamic_shapes=shapes)
    ef.compiler.bundle(program, tmp_path, sizes={"batch": 1, "height": (4, 12), "length": (1, 40)})
    (tmp_path / "main.c").write_text(RESIZING)
    command = build(host_target(), tmp_path, "-Wall", "-Werror", "main.c", "model.o")
    sizes = [(12, 40), (4, 1), (7, 23), (9, 2)]
    calls = [(ef.tensor(pair), ef.randn(1, 3, pair[0], 6), ef.randint(11, (2, pair[1]))) for pair in sizes]
    data = b"".join(map(raw, calls)) + raw([ef.tensor([7, 41])])
    done = subprocess.run(command, input=data, capture_output=True, cwd=tmp_path, timeout=100)
    ef.manual_seed(7)
    assert done.stdout == b"".join(raw(model(*inputs)) for _, *inputs in calls)
    assert done.stderr == b"length must be from 1 to 40"
    with pytest.raises(ValueError, match="combinations"):
        ef.compiler.bundle(program, tmp_path, sizes={"batch": (1, 1000), "height": (4, 1000)})
