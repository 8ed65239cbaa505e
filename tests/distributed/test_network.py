"""Ranks on hosts that share nothing but a bridge and a folder. WHOLE_NETWORK=1 runs the longer form."""

import os
import subprocess
import sys

import pytest

import evenflame as ef
import evenflame.distributed.checkpoint as dcp
from benchmarks.hosts import can_make_hosts, hosts
from evenflame._codegen.targets import supported_targets
from tests.distributed.jobs import ROOT, environment, lines_from, start

long_form = pytest.mark.skipif(not os.environ.get("WHOLE_NETWORK"), reason="needs WHOLE_NETWORK=1")
TORCHRUN = sys.executable, "-m", "evenflame.distributed.run"
PROGRAMS = "tests.distributed.programs"
SECONDS = 600


@pytest.fixture(autouse=True)
def needs_namespaces():
    if not can_make_hosts():
        pytest.skip("network namespaces need root and iproute2")


def run_on(host, *words, **variables):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(host.command(*words), env=environment(**variables), text=True, **pipes)


def ranks_on(machines, program, *arguments, are_alike=True):
    """As Kubernetes starts them: nothing but four variables. Unless alike, they differ in threads and instructions."""
    targets, jobs = supported_targets(), []
    for rank, host in enumerate(machines):
        variables = {"RANK": rank, "WORLD_SIZE": len(machines), "MASTER_ADDR": machines[0].address, "MASTER_PORT": 2950}
        if not are_alike:
            variables |= {"EVENFLAME_ISA": targets[rank % len(targets)].name, "EVENFLAME_NUM_THREADS": 1 + rank % 3}
        jobs.append(run_on(host, sys.executable, "-m", f"{PROGRAMS}.{program}", *arguments, **variables))
    return jobs


def lines_of(jobs):
    outputs = [job.communicate(timeout=SECONDS) for job in jobs]
    assert not any(job.returncode for job in jobs), "\n".join(map("".join, outputs))
    return outputs[0][0].splitlines()


def test_unlike_hosts_give_the_one_process_digest(tmp_path):
    with hosts(2) as machines:
        found = lines_of(ranks_on(machines, "outage", tmp_path / "two", "never", are_alike=False))
        assert all(host.bytes_sent() > 50_000 for host in machines)
    assert found == lines_from(1, "outage", tmp_path / "one", "never")


def test_weights_travel_between_hosts_while_the_program_goes_on(tmp_path):
    with hosts(2) as machines:
        *passed, last = lines_of(ranks_on(machines, "updates", tmp_path, "its_share", "alone", "forked"))
    assert len(passed) == 3 and last == "done"


@long_form
@pytest.mark.parametrize("count", [2, 4])
def test_unlike_hosts_train_every_model_in_every_way(count):
    checks = "sharding_the_batch", "fully_shard_changes", "tensor_parallelism", "two_dimensional"
    with hosts(count) as machines:
        assert lines_of(ranks_on(machines, "training", *checks, are_alike=False)) == lines_from(1, "training", *checks)


@long_form
def test_torchrun_starts_two_ranks_on_each_of_two_hosts(tmp_path):
    with hosts(2) as machines:
        options = "--nnodes=2", "--nproc-per-node=2", f"--master-addr={machines[0].address}"
        program = "-m", f"{PROGRAMS}.outage", tmp_path / "four", "never"
        jobs = [run_on(x, *TORCHRUN, *options, f"--node-rank={at}", *program) for at, x in enumerate(machines)]
        assert lines_of(jobs) == lines_from(1, "outage", tmp_path / "one", "never")


@pytest.mark.parametrize(
    ("count", "fault", "moment", "victim"),
    [
        (2, "cut_link", "save", 1),
        pytest.param(3, "cut_link", "step", 2, marks=long_form),
        pytest.param(3, "power_off", "step", 2, marks=long_form),
        pytest.param(3, "power_off", "save", 2, marks=long_form),
        pytest.param(3, "power_off", "save", 0, marks=long_form),
        pytest.param(3, "kill_processes", "step", 1, marks=long_form),
    ],
)
def test_an_outage_ends_the_job_and_spares_the_last_checkpoint(count, fault, moment, victim, tmp_path):
    with hosts(count) as machines:
        jobs = ranks_on(machines, "outage", tmp_path, moment)
        assert jobs[-1].stdout.readline() == "strike now\n", jobs[-1].communicate()
        getattr(machines[victim], fault)()
        errors = [job.communicate("\n", timeout=SECONDS)[1] for job in jobs[::-1]][::-1]
    assert all(job.returncode for job in jobs)
    fate = "has died" if fault == "kill_processes" else "cannot be reached"
    assert all(f"rank {victim} {fate}" in error for rank, error in enumerate(errors) if rank != victim), errors
    dcp.load(state := {}, checkpoint_id=tmp_path)
    assert state["step"] == 1 and ef.digest(state["model"]) == state["digest"]


def test_a_job_that_loses_a_host_goes_on_without_it_to_the_unbroken_digest(tmp_path):
    example = ROOT / "examples" / "elastic_training.py", "--steps=100", "--save-every=5", f"--timeout={SECONDS}"
    with hosts(2) as machines:
        options = "--nnodes=1:2", "--max-restarts=1", "--rdzv-backend=c10d", "--rdzv-conf=last_call_timeout=1"
        command = *TORCHRUN, *options, f"--rdzv-endpoint={machines[0].address}", *example, tmp_path / "broken"
        second, first = (run_on(host, *command) for host in machines[::-1])
        # On a loaded machine the first may start alone, and then restarts to take the second in.
        assert any("world size of 2" in line for line in first.stdout), first.communicate()
        assert first.stdout.readline().startswith("saved")
        machines[1].kill_processes()
        rest, errors = first.stdout.read().splitlines(), first.communicate(timeout=SECONDS)[1]
        second.communicate()
    assert first.returncode == 0 and "restarting" in errors, errors
    assert any(line.endswith("world size of 1") and "step 0 " not in line for line in rest)
    assert rest[-1] == start(sys.executable, *example, tmp_path / "unbroken").stdout.splitlines()[-1]
