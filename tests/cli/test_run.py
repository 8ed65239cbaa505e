import textwrap

import evenflame as ef
from tests.processes import evenflame, output_of, python


def script(folder, source, name="script.py"):
    (folder / name).write_text(textwrap.dedent(source))
    return folder / name


def test_torch_and_its_submodules_are_evenflames(tmp_path):
    source = """
        import importlib.metadata, sys
        import torch.nn.functional as F
        from torch import nn
        import torch, evenflame
        assert nn is sys.modules["torch.nn"] is evenflame.nn and F is evenflame.nn.functional
        assert type(torch.ones(1)) is evenflame.Tensor
        assert importlib.metadata.version("torch") == torch.__version__ > "2.6"
    """
    evenflame("run", script(tmp_path, source))


def test_a_program_keeps_its_arguments_neighbours_and_status(tmp_path):
    script(tmp_path, "", "neighbour.py")
    program = script(tmp_path, "import sys, neighbour; print(__name__, sys.argv[1:]); sys.exit(7)")
    expected = "__main__ ['-m', '--help', 'a b']\n"
    assert evenflame("run", program, "-m", "--help", "a b", status=7).stdout == expected
    assert evenflame("run", "-m", "script", "-m", "--help", "a b", status=7, cwd=tmp_path).stdout == expected


def test_the_alias_reaches_children(tmp_path):
    source = """
        import multiprocessing, subprocess, sys

        def report():
            import torch
            print(torch.Tensor.__module__, flush=True)

        if __name__ == "__main__":
            subprocess.run([sys.executable, "-c", "import torch; print(torch.Tensor.__module__)"])
            child = multiprocessing.get_context("spawn").Process(target=report)
            child.start()
            child.join()
    """
    assert evenflame("run", script(tmp_path, source)).stdout.split() == ["evenflame", "evenflame"]


def test_install_turns_the_alias_on_in_a_running_program():
    assert output_of("ef.compat.install(); ef.compat.install(); import torch; print(torch.add is ef.add)") == "True"


def test_install_refuses_to_replace_an_imported_pytorch():
    source = "import sys, evenflame; sys.modules['torch'] = sys; evenflame.compat.install()"
    assert "already imported" in python("-c", source, status=1).stderr


def test_a_missing_script_gets_one_line():
    assert evenflame("run", "absent.py", status=2).stderr == "evenflame run: there is no script at 'absent.py'.\n"


def test_info_shows_the_settings(tmp_path):
    lines = evenflame("info", EVENFLAME_NUM_THREADS=3, EVENFLAME_CACHE_DIR=tmp_path).stdout.splitlines()
    facts = {name: value.split()[0] for name, value in (line.split(":", 1) for line in lines)}
    assert (facts["version"], facts["numerics version"]) == (ef.__version__, str(ef.numerics_version))
    assert (facts["threads"], facts["cache"]) == ("3", str(tmp_path))
    assert facts["target"] in ("avx512", "avx2", "neon")
