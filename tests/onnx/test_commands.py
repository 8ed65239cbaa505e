import subprocess
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import evenflame as ef
from evenflame._cli.main import main
from evenflame._codegen.targets import host_target
from tests.onnx.models import floats, parse
from tests.other_cpu import build

HOSTILE = '*/ #error <script>&"\x1b[2J\n'
MAIN = """
#include "model.h"
int main(void) {
    static float x[MODEL_INPUT0_ELEMENTS], y[MODEL_OUTPUT0_ELEMENTS];
    model_t model;
    if (model_open(&model, "model.weights", 1) || !fread(x, sizeof x, 1, stdin) || model_run(&model, x, y)) return 1;
    return !fwrite(y, sizeof y, 1, stdout);
}
"""


def saved(folder, last="Tanh"):
    text = f"g (float[n, 4] x) => (float[n, 3] y) {{ h = MatMul(x, w)  y = {last}(h) }}"
    model = parse(text, domains=["vendor"], w=floats(4, 3))
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[0].name = HOSTILE
    onnx.save(model, folder / "model.onnx")
    return str(folder / "model.onnx")


def test_inspect_describes_a_model_that_we_cannot_run(tmp_path, capsys):
    assert main(["inspect", saved(tmp_path, "vendor.Mystery"), "--svg", str(tmp_path / "g.svg")]) == 0
    printed = capsys.readouterr().out
    for part in ("w: float32[4, 3]", "vendor.Mystery x1", "evenflame, compiled: MatMul", "as the fallback: Mystery"):
        assert part in printed
    assert "\x1b" not in printed
    assert '*/ #error <script>&"?[2J?' in ElementTree.parse(tmp_path / "g.svg").getroot().itertext()


def test_inspect_reports_on_a_compiled_run(tmp_path, capsys):
    assert main(["inspect", saved(tmp_path), "--size", "n=5", "--svg", str(tmp_path / "g.svg")]) == 0
    assert "linear+tanh" in capsys.readouterr().out and "float32[n, 3]" in (tmp_path / "g.svg").read_text()


def test_bench_prints_the_digest_of_the_given_inputs(tmp_path, capsys):
    np.savez(tmp_path / "inputs.npz", **{HOSTILE: floats(2, 4)})
    assert (
        main(["bench", saved(tmp_path), "--seconds", "0", "--inputs", str(tmp_path / "inputs.npz"), "--profile"]) == 0
    )
    assert ef.digest(ef.onnx.load(saved(tmp_path))(floats(2, 4))) in capsys.readouterr().out


def test_a_bundle_gives_a_c_program_the_same_bits(tmp_path):
    assert main(["bundle", saved(tmp_path), "-o", str(tmp_path), "--size", "n=2"]) == 0
    (tmp_path / "main.c").write_text(MAIN)
    command = build(host_target(), tmp_path, "main.c", "model.o")
    result = subprocess.run(command, input=floats(2, 4).tobytes(), capture_output=True, cwd=tmp_path, check=True)
    assert result.stdout == ef.onnx.load(saved(tmp_path))(floats(2, 4)).numpy().tobytes()


RESIZING = """
#include "model.h"
int main(void) {
    static float x[MODEL_INPUT0_ELEMENTS], y[MODEL_OUTPUT0_ELEMENTS];
    model_t model;
    if (model_open(&model, "model.weights", 1) || !model_resize(&model, 41) || model_resize(&model, 3)) return 1;
    return !fread(x, 4 * 3 * 4, 1, stdin) || model_run(&model, x, y) || !fwrite(y, 4 * 3 * 3, 1, stdout);
}
"""


def test_a_size_with_bounds_stays_dynamic_in_a_bundle(tmp_path, capsys):
    model = onnx.load(path := saved(tmp_path))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "2 * rows"
    onnx.save(model, path)
    assert main(["bundle", path, "-o", str(tmp_path), "--size", "2 * rows=1:40"]) == 0
    assert "float32[_2___rows, 4]" in capsys.readouterr().out
    (tmp_path / "main.c").write_text(RESIZING)
    command = build(host_target(), tmp_path, "main.c", "model.o")
    result = subprocess.run(command, input=floats(3, 4).tobytes(), capture_output=True, cwd=tmp_path, check=True)
    assert result.stdout == ef.onnx.load(path)(floats(3, 4)).numpy().tobytes()


@pytest.mark.parametrize(
    ("last", "arguments", "complaint"),
    [
        ("vendor.Mystery", ["bench"], "vendor.Mystery (1)"),
        ("Tanh", ["bench", "--size", "m=2"], "no dimension 'm'"),
        ("Tanh", ["bench", "--backend", "nothing"], "no backend 'nothing'"),
        ("NonZero", ["bundle", "-o", "out"], "depend on data"),
    ],
)
def test_refusals(last, arguments, complaint, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main([*arguments, saved(tmp_path, last)]) == 2
    assert complaint in capsys.readouterr().err and not (tmp_path / "out").exists()
