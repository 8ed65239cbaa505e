import sys
import time
from pathlib import Path

import pytest

from tests.distributed.jobs import launch, start

RUN = sys.executable, "-m", "evenflame", "run"
SCRIPT = """
import os, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(total := torch.tensor(1 + int(os.environ["RANK"])))
if dist.get_rank() == 0:
    print(dist.get_world_size(), total.item(), "mpi4py.MPI" in sys.modules, sys.argv[1:])
"""


@pytest.fixture
def script(tmp_path):
    (path := tmp_path / "script.py").write_text(SCRIPT)
    return path


def test_one_rank_needs_no_launcher_and_no_mpi(script):
    assert start(*RUN, script).stdout == start(*RUN, "--nproc", 1, script).stdout == "1 1 False []\n"


def test_every_launcher_runs_the_same_script(script):
    find = "from evenflame.distributed._startup.library import find_mpiexec; print(find_mpiexec())"
    mpiexec = start(sys.executable, "-c", find, PATH="").stdout.strip()
    assert start(mpiexec, "-n", 2, *RUN, script, "-n", UCX_TLS="self,sm").stdout == "2 3 True ['-n']\n"
    assert start(*RUN, "--nproc", 2, script, ":", "a 'b").stdout == """2 3 True [':', "a 'b"]\n"""
    torchrun = "-m", "torch.distributed.run", "--standalone", "--nproc_per_node=2"
    assert start(*RUN, *torchrun, script).stdout == "2 3 True []\n"


def test_a_job_that_cannot_be_what_was_asked_is_refused(script, tmp_path):
    assert "from 1 to" in start(*RUN, "--nproc", 0, script).stderr
    assert "there is no rank" in start(*RUN, script, WORLD_SIZE="2").stderr
    (tmp_path / "mpi4py.py").write_text("raise ImportError")
    job = start(*RUN, "--nproc", 2, script, PYTHONPATH=f"{tmp_path}:{Path(__file__).parents[2] / 'src'}")
    assert job.returncode == 2 and "pip install mpi4py mpich" in job.stderr


def test_ranks_meet_without_a_launcher():
    job = start(sys.executable, "-m", "tests.distributed.programs.meetings")
    assert job.stdout == "done\n", job.stderr


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("raises", "[rank1]: ValueError: the rank's own words"),
        ("fails", "[rank1]: exited with status 3"),
        ("is_killed", "rank 1 was killed by signal 9"),
        ("vanishes", "rank 1 exited"),
        ("leaves", "all_reduce(float32[2], SUM) cannot finish: rank 1 exited"),
        ("leaves_at_once", "barrier() cannot finish: rank 1 exited"),
    ],
)
def test_a_fault_ends_the_job_and_names_the_rank(fault, report, tmp_path):
    job = launch(2, "faults", fault, tmp_path)
    assert job.returncode and report in job.stderr
    pids = [path.stem for path in tmp_path.glob("*.pid")]
    for _ in range(200):  # A killed process takes a moment to go.
        if any(map(is_running, pids)):
            time.sleep(0.05)
    assert len(pids) == 2 and not any(map(is_running, pids))
