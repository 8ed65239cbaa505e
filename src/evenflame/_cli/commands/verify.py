"""Run a program under several thread counts, targets and hash seeds, and check that no bit changes.

The exit status is 0 if every operator gave the same result each time, 1 if one did not, and 2 if the program failed.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from evenflame._cli.programs import add_program_arguments, python_command
from evenflame._codegen.targets import supported_targets
from evenflame._codegen.threads import usable_cores
from evenflame._tracing.comparison import compare
from evenflame.compat._alias import pass_to_children

_THREAD_VARIABLES = ("EVENFLAME_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# The program's own NumPy should behave as it would on the lesser CPU too.
_NUMPY_WITHOUT_AVX512 = {
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512F AVX512CD AVX512_SKX AVX512_CLX AVX512_CNL AVX512_ICL AVX512_SPR",
}
_SHOWN_OUTPUT = 4000
_BLAME = {
    "": "It differs even when the settings are the same, as unseeded generators, clocks and changed files do.",
    "hash_seed": "It depends on the hash seed: the order of a set, or hash() of a string. Sort the set.",
    "threads": "It depends on the number of threads, as NumPy's matrix products do.",
    "target": "It depends on the CPU, as NumPy's products, sums and elementary functions do.",
}


class _Setting(NamedTuple):
    hash_seed: int
    threads: int
    target: str

    def __str__(self) -> str:
        return f"target {self.target}, threads {self.threads}, hash seed {self.hash_seed}"

    def environment(self) -> dict[str, str]:
        variables = {"EVENFLAME_ISA": self.target, "PYTHONHASHSEED": str(self.hash_seed)}
        held_back = _NUMPY_WITHOUT_AVX512 if self.target != supported_targets()[0].name else {}
        return {**os.environ, **dict.fromkeys(_THREAD_VARIABLES, str(self.threads)), **variables, **held_back}


class _Runs:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.arguments, self.folder, self.count = arguments, folder, 0

    def record(self, setting: _Setting) -> Path:
        self.count += 1
        trace, log = self.folder / f"run {self.count}", self.folder / "output"
        command = python_command(self.arguments, record=trace)
        print(f"Run {self.count}: {setting}", flush=True)
        with log.open("wb") as file:
            done = subprocess.run(
                command, env=setting.environment(), stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )
        if done.returncode:
            ending = log.read_text(errors="replace")[-_SHOWN_OUTPUT:]
            raise RuntimeError(f"the program failed with status {done.returncode}. Its output ends:\n{ending}")
        return trace

    def culprit(self, baseline: Path, usual: _Setting, unusual: _Setting) -> str:
        """Change one more part of the setting at a time, until the difference appears."""
        changed = [name for name in usual._fields if getattr(usual, name) != getattr(unusual, name)]
        for count, part in enumerate(["", *changed[:-1]]):
            setting = usual._replace(**{name: getattr(unusual, name) for name in changed[:count]})
            if not compare(baseline, self.record(setting)).identical:
                return part
        return changed[-1]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_program_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    targets, cores = [target.name for target in supported_targets()], max(usable_cores(), 2)
    usual, *others = _Setting(1, cores, targets[0]), _Setting(2, 1, targets[-1]), _Setting(3, cores + 1, targets[0])
    pass_to_children()
    with tempfile.TemporaryDirectory() as folder:
        runs = _Runs(arguments, Path(folder))
        baseline = runs.record(usual)
        for setting in others:
            if not (comparison := compare(baseline, runs.record(setting))).identical:
                print(comparison.report())
                print(_BLAME[runs.culprit(baseline, usual, setting)])
                return 1
            if not comparison.agreed:
                raise RuntimeError("the program ran no operator on its main thread, so there is nothing to certify.")
    print(f"Reproducible. {comparison.report()}")
    return 0
