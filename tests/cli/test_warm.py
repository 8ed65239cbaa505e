import pytest

from evenflame._codegen.targets import supported_targets
from tests.processes import evenflame

SCRIPT = """
import sys
import torch
from evenflame._codegen import jit

if sys.argv[1] == "request":
    jit._compile = jit.Specialization.source = None  # Generating any code would now raise.
table, layer = torch.nn.Embedding(9, 20), torch.nn.Linear(20, 20, bias=False)
with torch.no_grad():
    for shape in sys.argv[2:]:
        layer(table(torch.ones(*map(int, shape.split("x")), dtype=torch.long)))
"""


def test_a_request_of_another_size_or_on_another_target_generates_no_code(tmp_path):
    (script := tmp_path / "serve.py").write_text(SCRIPT)
    cache, target = tmp_path / "cache", supported_targets()[-1].name
    evenflame("warm", "--target", target, script, "warm", "2x40", EVENFLAME_CACHE_DIR=cache)
    settings = {"EVENFLAME_CACHE_DIR": cache, "EVENFLAME_ISA": target, "EVENFLAME_NUM_THREADS": 3}
    evenflame("run", script, "request", "1x1", "1x3", "7x11", "40x300", **settings)
    assert all(path.stat().st_mode & 0o066 == 0o044 for path in cache.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"), [(["--target", "avx3", "x.py"], "no target 'avx3'"), (["absent.py"], "no script")]
)
def test_bad_arguments(arguments, message):
    assert message in evenflame("warm", *arguments, status=2).stderr


def test_a_program_that_fails_is_reported(tmp_path):
    (script := tmp_path / "serve.py").write_text("raise SystemExit(3)")
    assert "kernels" not in evenflame("warm", script, status=3).stderr
