import platform

import pytest

from evenflame._codegen.platforms import cpu_quota
from tests.processes import output_of, python


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/pod/box", {"pod/cpu.max": "250000 100000", "pod/box/cpu.max": "max 100000"}, 3),
        ("0::/pod/box", {"pod/cpu.max": "400000 100000", "pod/box/cpu.max": "50000 100000"}, 1),
        ("0::/hidden/by/the/container", {"cpu.max": "200000 100000"}, 2),
        ("3:cpu,cpuacct:/a/b", {"cpu/a/cpu.cfs_quota_us": "200000\n", "cpu/a/cpu.cfs_period_us": "100000\n"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
    ],
)
def test_the_tightest_quota_of_the_enclosing_cgroups_counts(tmp_path, membership, files, cores):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{x}": y for x, y in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == cores


def test_windows_gets_a_message():
    assert "WSL" in python("-c", "import sys, numpy; sys.platform = 'win32'; import evenflame", status=1).stderr


def test_a_system_that_forbids_executable_memory_gets_a_message():
    printed = output_of("""
        import ctypes
        if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE, for this process alone.
            raise SystemExit(print("unknown"))
        try:
            ef.ones(2) + 1
        except RuntimeError as error:
            print(error)
    """)
    if printed == "unknown":
        pytest.skip("this kernel cannot forbid it")
    assert "does not let memory become executable" in printed


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets bits of x86's control register")
def test_denormals_are_read_whole_after_another_library_flushes_them():
    output_of("""
        import ctypes
        xs = [ef.tensor([1e-40]), ef.tensor([1e-40]).bfloat16(), ef.tensor([1e-6]).half(), ef.tensor([1e-40j])]
        read = lambda: [(repr(x.item()), repr(x.tolist()), bool(x), ef.digest(ef.tensor([x[0]]))) for x in xs]
        before, libm, mode = read(), ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        libm.fegetenv(mode)
        mode[7] |= 0x8040
        libm.fesetenv(mode)
        assert read() == before, (before, read())
    """)
