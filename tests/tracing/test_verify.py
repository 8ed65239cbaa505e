import signal

import pytest

from tests.processes import evenflame

PROGRAM = """
import os, sys
import numpy as np
import torch
from torch import nn

class Scale(nn.Module):
    def forward(self, x):
        return x * {factor}

{seeding}
model = nn.Sequential(nn.Linear(3, 3), Scale())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(3):
    leftovers = torch.empty(5, 3)
    leftovers[:4] = 1
    model(leftovers.clone()[:4]).sum().backward()
    optimizer.step()
    if step == 1 and sys.argv[1:] == ["killed"]:
        os.kill(os.getpid(), 9)
"""


def program(folder, factor="2", seeding="torch.manual_seed(0)"):
    (folder / "train.py").write_text(PROGRAM.format(factor=factor, seeding=seeding))
    return folder / "train.py"


def test_a_sound_program_is_certified(tmp_path):
    assert "Reproducible. All" in evenflame("verify", program(tmp_path)).stdout


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"seeding": ""}, ["train.py:12", "another seed", "even when the settings are the same"]),
        (
            {"factor": "torch.tensor([float(word) for word in set('123456789')][:3] if step == 2 else 1.0)"},
            [
                "float32[3]",
                "train.py:9",
                "Sequential.1 (Scale)",
                "step:     2",
                "already differed",
                "from outside",
                "hash seed:",
            ],
        ),
        ({"factor": "torch.get_num_threads()"}, ["against 1", "Python number", "number of threads"]),
        ({"factor": "torch.from_numpy(np.random.rand(3))"}, ["shared with NumPy"]),
    ],
    ids=["unseeded", "set order", "threads", "numpy"],
)
def test_a_drifting_program_is_traced_to_its_line(fault, expected, tmp_path):
    printed = evenflame("verify", program(tmp_path, **fault), status=1).stdout
    assert [part for part in expected if part not in printed] == [], printed


def test_a_program_that_fails_or_computes_nothing_is_not_certified(tmp_path):
    assert "ZeroDivisionError" in evenflame("verify", program(tmp_path, seeding="1 / 0"), status=2).stderr
    assert "no operator" in evenflame("verify", program(tmp_path, seeding="sys.exit()"), status=2).stderr


def test_a_killed_run_leaves_a_trace_that_opens(tmp_path):
    script = program(tmp_path)
    evenflame("run", "--record", tmp_path / "whole", script)
    evenflame("run", "--record", tmp_path / "killed", script, "killed", status=-signal.SIGKILL)
    printed = evenflame("diff", tmp_path / "whole", tmp_path / "killed", status=1).stdout
    assert "killed was cut short" in printed and "step:     2" in printed


def test_compiled_code_is_recorded_as_eager_code_is(tmp_path):
    for name, wrap in (("eager", ""), ("compiled", "nn.Sequential.forward = torch.compile(nn.Sequential.forward)")):
        evenflame("run", "--record", tmp_path / name, program(tmp_path, seeding=f"torch.manual_seed(0); {wrap}"))
    evenflame("diff", tmp_path / "eager", tmp_path / "compiled")


def test_an_exported_program_is_recorded_as_one_operator(tmp_path):
    exported = "torch.export.export(nn.Linear(3, 3), (torch.ones(3),))(torch.ones(3))"
    evenflame("run", "--record", tmp_path / "trace", program(tmp_path, seeding=exported))
    assert '"operator": "graph"' in (tmp_path / "trace").read_text()
