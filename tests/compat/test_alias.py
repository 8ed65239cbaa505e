from pathlib import Path

from tests.processes import evenflame


def test_the_checks_pass_under_the_alias():
    evenflame(
        "run", "-m", "pytest", "-q", "-p", "no:cacheprovider", "--noconftest", Path(__file__).with_name("checks.py")
    )


def test_spawn_runs_every_process_and_reports_a_failure(tmp_path):
    (tmp_path / "spawning.py").write_text(
        "import sys, torch, torch.multiprocessing as mp\n"
        "def work(index, status):\n"
        "    print(torch.tensor(index).item(), end=' ')\n"
        "    sys.exit(status)\n"
        "if __name__ == '__main__':\n"
        "    mp.spawn(work, (0,), nprocs=2)\n"
        "    mp.spawn(work, (3,))\n"
    )
    done = evenflame("run", tmp_path / "spawning.py", status=1)
    assert sorted(done.stdout.split()) == ["0", "0", "1"] and "exit code 3" in done.stderr


def test_a_program_that_dies_is_told_which_names_it_missed(tmp_path):
    (tmp_path / "hiding.py").write_text(
        "import torch\ntry:\n    from torch.nn import Absent\nexcept ImportError:\n    pass\nraise KeyError('vague')\n"
    )
    told = evenflame("run", tmp_path / "hiding.py", status=1).stderr
    assert "KeyError: 'vague'" in told and f"torch.nn.Absent, at {tmp_path / 'hiding.py'}:3" in told
