"""`evenflame link`, in virtual environments that borrow this one's packages and need no network."""

import os
import re
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from tests.processes import ROOT, environment


class Environment:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder, self.site = folder, next(folder.glob("lib/*/site-packages"))
        (self.site / "borrowed.pth").write_text(f"{ROOT / 'src'}\n{sysconfig.get_path('purelib')}\n")

    def run(self, *arguments, status=0):
        variables = {name: x for name, x in os.environ.items() if name != "PYTHONPATH" and name[:4] != "PIP_"}
        command = [self.folder / "bin" / arguments[0], *arguments[1:]]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, cwd=self.folder.parent)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def evenflame(self, *arguments, status=0):
        return self.run("python", "-m", "evenflame", *arguments, status=status)

    def files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file() and not path.is_symlink()}


@pytest.fixture
def empty(tmp_path):
    return Environment(tmp_path / "my environment")


def write_wheel(folder, name, version, requirement=None):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        metadata += f"Requires-Dist: {requirement}\n" if requirement else ""
        wheel.writestr(f"{name}-{version}.dist-info/METADATA", metadata)
        wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{name}-{version}.dist-info/RECORD", "")


def test_a_link_serves_python_and_pip_and_is_undone_whole(empty, tmp_path):
    (empty.folder / "pip.conf").write_text("[global]\ntimeout = 7\n\n")
    before = empty.files()
    assert str(empty.site / "torch") in empty.evenflame("link")

    source = "import torch.nn, evenflame, os; print(torch.nn is evenflame.nn, os.getenv('PYTHONPATH'))"
    assert empty.run("python", "-c", source).split() == ["True", "None"]
    assert "--nproc-per-node" in empty.run("torchrun", "--help")

    write_wheel(tmp_path, "jinja2", "3.1.6")
    write_wheel(tmp_path, "torch", "2.14.1")
    write_wheel(tmp_path, "torchvision", "0.29.1", "torch==2.14.1")
    write_wheel(tmp_path, "torchvision", "0.28.0", "torch==2.13.0")
    plan = empty.run("python", "-m", "pip", "install", "--dry-run", "--no-index", "-f", tmp_path, "torchvision")
    assert re.search(r"Would install (jinja2-3.1.6 )?torchvision-0.28.0\n", plan)

    empty.evenflame("unlink")
    assert empty.files() == before


def test_a_real_pytorch_is_left_alone(empty):
    (empty.site / "torch").mkdir()
    (empty.site / "torch" / "__init__.py").write_text("real = True\n")
    before = empty.files()
    assert "PyTorch is installed" in empty.evenflame("link", status=2)
    assert "not linked" in empty.evenflame("unlink")
    assert empty.files() == before


def test_linking_needs_a_virtual_environment():
    source = "import sys; sys.prefix = sys.base_prefix; from evenflame._cli.main import main; sys.exit(main(['link']))"
    done = subprocess.run([sys.executable, "-c", source], env=environment(), capture_output=True, text=True)
    assert done.returncode == 2 and "not in a virtual environment" in done.stderr
