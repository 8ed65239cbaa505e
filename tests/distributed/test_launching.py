import os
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


LIGHTNINGS_PROBE = """
import sys, torch
__name__ = "lightning.fabric.plugins.environments.mpi"
def detect():
    try:
        from mpi4py import MPI
    except ImportError:
        return "unanswered"
    return MPI.COMM_WORLD.size
sys.stdout.write(f"{detect()} ")
"""


def test_lightnings_look_for_mpiexec_starts_mpi_only_under_one(tmp_path):
    (path := tmp_path / "probe.py").write_text(LIGHTNINGS_PROBE)
    assert start(*RUN, path).stdout == "unanswered "
    assert start(*RUN, "--nproc", 2, path).stdout == "2 2 "


def test_torchrun_gives_ranks_their_variables_and_restarts_them(tmp_path):
    report = 'echo "$RANK/$WORLD_SIZE $LOCAL_RANK $GROUP_RANK $MASTER_PORT $TORCHELASTIC_RESTART_COUNT"'
    program = "--no-python", "sh", "-c", f'[ "$TORCHELASTIC_RESTART_COUNT" = 1 ] && {report}'
    torchrun = sys.executable, "-m", "evenflame.distributed.run", "--nproc-per-node=2", "--master-port=29611"
    job = start(*torchrun, "--max-restarts=1", "--tee=1", f"--log-dir={tmp_path}", *program)
    assert sorted(job.stdout.splitlines()) == [f"[default{rank}]:{rank}/2 {rank} 0 29611 1" for rank in range(2)]
    assert job.returncode == 0 and len(list(tmp_path.glob("*/attempt_1/*/stdout.log"))) == 2
    assert start(*torchrun, *program).returncode == 1


def test_a_scheduler_neither_takes_local_ranks_nor_hinders_a_program_that_needs_none(script, tmp_path):
    (srun := tmp_path / "srun").write_text("#!/bin/sh\nexit 1\n")
    srun.chmod(0o755)
    allocation = {"SLURM_JOBID": 1, "SLURM_NODELIST": "127.0.0.2,127.0.0.3", "SLURM_NNODES": 2}
    allocation |= {"SLURM_TASKS_PER_NODE": "1(x2)", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert start(*RUN, "--nproc", 2, script, **allocation).stdout == "2 3 True []\n"
    script.write_text("import sys, torch; print('mpi4py' in sys.modules)")
    assert start(*RUN, script, SLURM_PROCID=0, SLURM_LOCALID=0, SLURM_STEP_NUM_TASKS=4).stdout == "False\n"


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
