"""What evenflame does to, and bears from, the process around it."""

import ctypes
import ctypes.util
import signal
import subprocess
import sys

import pytest

import evenflame as ef
from evenflame._codegen import targets
from tests.processes import environment, output_of, python


def test_the_environment_chooses_threads():
    source = "print(ef.get_num_threads())"
    assert output_of(source, EVENFLAME_NUM_THREADS=3, OMP_NUM_THREADS=5) == "3"
    assert output_of(source, EVENFLAME_NUM_THREADS="", OMP_NUM_THREADS="5,2") == "5"


@pytest.mark.parametrize("setting", [{"EVENFLAME_NUM_THREADS": "many"}, {"EVENFLAME_ISA": "sse"}])
def test_a_bad_setting_is_named(setting):
    ((name, value),) = setting.items()
    assert f"{name}={value!r}" in python("-c", "import evenflame; evenflame.ones(1)", status=1, **setting).stderr


def test_a_cpu_without_fma_is_refused(monkeypatch):
    monkeypatch.setattr(targets, "host_architecture", lambda: "x86_64")
    for source in ("features_from_glibc", "features_from_llvm"):
        monkeypatch.setattr(targets, source, lambda: {"avx2"})
    with pytest.raises(RuntimeError, match="fused multiply-add"):
        targets.host_target.__wrapped__()


def test_a_child_forked_after_threads_ran_computes_the_same():
    source = """
        import os
        work = lambda: ef.digest((ef.arange(1e6) * 0.1).sum())
        before = work()
        if os.fork() == 0:
            os._exit(work() != before)
        print(os.wait()[1], work() == before)
    """
    assert output_of(source, EVENFLAME_NUM_THREADS=3) == "0 True"


def test_ctrl_c_stops_a_loop_of_threaded_kernels():
    source = "import evenflame as ef\nx = ef.ones(512, 512)\nx @ x\nprint(flush=True)\nwhile True: x @ x"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    with subprocess.Popen([sys.executable, "-c", restore + source], env=environment(), **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]


@pytest.mark.peers
def test_flush_to_zero_from_another_library_changes_no_bit(torch, threads):
    denormals = ef.full((4096,), 1e-40)
    expected = ef.digest(denormals * 0.5)
    assert torch.set_flush_denormal(True)
    try:
        with threads(7):
            assert ef.digest(denormals * 0.5) == expected
        assert (torch.full((4,), 1e-30) * 1e-10).sum() == 0  # Their setting is left as they made it.
    finally:
        torch.set_flush_denormal(False)


def test_another_rounding_mode_changes_no_bit():
    libm, x = ctypes.CDLL(ctypes.util.find_library("m")), ef.arange(1.0, 100.0)
    expected = ef.digest(x / 7)
    assert libm.fesetround(0xC00 if targets.host_architecture() == "x86_64" else 0xC00000) == 0
    try:
        found = ef.digest(x / 7)
    finally:
        libm.fesetround(0)
    assert found == expected
