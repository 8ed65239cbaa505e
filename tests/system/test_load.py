import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import evenflame as ef
from evenflame import nn
from tests.processes import environment, output_of

RESIDENT = """
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * 4096 / 2**20
"""


def test_eight_processes_share_a_cold_cache(tmp_path):
    command = [sys.executable, "-c", "import evenflame as ef; print((ef.arange(9.0) * 2).sum().item())"]
    settings = environment(EVENFLAME_CACHE_DIR=tmp_path)
    started = [subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True) for _ in range(8)]
    assert [process.communicate()[0] for process in started] == ["72.0\n"] * 8
    assert not list(tmp_path.glob("*.part"))


def test_a_full_disk_leaves_no_partial_entry(tmp_path):
    source = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
        print(ef.ones(3).sum().item())
    """
    assert output_of(source, EVENFLAME_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1) == "3.0"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: ef.compile(model)], ids=["eager", "compiled"])
def test_eight_threads_share_one_model(wrap, threads):
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(64, 33))
    inputs, shared = [ef.randn(1 + at % 3, 3, 20 + at % 5, 24) for at in range(64)], wrap(model)

    def work(x, call):
        return ef.digest([result := call(x), ef.autograd.grad(result.square().sum(), list(model.parameters()))])

    with threads(3), ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda x: work(x, shared), inputs))
    assert found == [work(x, model) for x in inputs]


def test_many_more_threads_than_cores_finish_with_the_same_bits(threads):
    x = ef.randn(300, 300)
    with threads(1):
        expected = ef.digest(x @ x)
    with threads(16 * os.cpu_count() if os.cpu_count() < 8 else 256):
        assert {ef.digest(x @ x) for _ in range(50)} == {expected}


def test_idle_workers_sleep():
    source = """
        import glob, time
        x = ef.ones(500, 500)
        x @ x
        tasks = glob.glob("/proc/self/task/*/stat")
        states = lambda: [open(path).read().rpartition(")")[2].split()[0] for path in tasks]
        for _ in range(600):
            if states().count("R") == 1:
                break
            time.sleep(0.1)
        print(len(states()) >= 4, states().count("R"))
    """
    assert output_of(source, EVENFLAME_NUM_THREADS=4) == "True 1"


def test_forking_while_other_threads_compute_and_plan():
    source = """
        import itertools, os, threading, warnings
        warnings.simplefilter("ignore")
        x = ef.randn(200, 200)
        work = lambda size: ef.digest((x[:size] @ x).softmax(1))
        expected, stop = [work(size) for size in range(150, 170)], threading.Event()

        def churn():
            for size in itertools.cycle(range(20, 150)):
                if work(size) and stop.is_set():
                    return

        busy = [threading.Thread(target=churn) for _ in range(2)]
        for thread in busy:
            thread.start()
        failures = 0
        for size, digest in enumerate(expected, 150):
            if os.fork() == 0:
                os._exit(work(size) != digest or len(work(size + 20)) != 64)
            failures += os.wait()[1] != 0
        stop.set()
        print(failures)
    """
    assert output_of(source, EVENFLAME_NUM_THREADS=3, timeout=200) == "0"


def test_memory_is_flat_over_100_000_steps():
    source = f"""{RESIDENT}
        weight = ef.ones(4, requires_grad=True)
        optimizer = ef.optim.SGD([weight], lr=0.1)
        for step in range(100_000):
            optimizer.param_groups[0]["lr"] = 1 / (step + 1)
            weight.grad = None
            weight.dot(weight).backward()
            optimizer.step()
            if step == 10_000:
                early = resident()
        print(resident() - early)
    """
    assert float(output_of(source)) < 2


def test_memory_is_flat_over_10_000_shapes():
    source = f"""{RESIDENT}
        x = ef.ones(20_000, requires_grad=True)
        for size in range(20_000, 10_000, -1):
            (x[:size] * 2).sum().backward()
            if size == 15_000:
                early = resident()
        print(resident() - early)
    """
    assert float(output_of(source)) < 8
