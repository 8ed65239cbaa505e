"""Build C programs for either architecture, and run them natively or under qemu-user."""

import os
import shutil
import subprocess

import pytest

from evenflame._codegen.targets import AVX2, NEON, host_architecture

OTHER_ARCHITECTURE = AVX2 if host_architecture() == "aarch64" else NEON


def _tool(name):
    if not shutil.which(name):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return name


def build(target, folder, *sources):
    """Link `sources` into a program, and return the command that runs it."""
    native = target.architecture == host_architecture()
    compiler = _tool("gcc" if native else f"{target.architecture}-linux-gnu-gcc")
    emulator = [] if native else [_tool(f"qemu-{target.architecture}"), "-cpu", "max"]
    subprocess.run([compiler, "-O1", "-static", "-pthread", "-o", "program", *sources], cwd=folder, check=True)
    return [*emulator, str(folder / "program")]
