"""Run a program or an ONNX model under several settings, and check that no bit of its results changes.

The exit status is 0 if every run gave the same results, text and files, 1 if one did not, and 2 if the program failed.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from evenflame._cli.programs import add_program_arguments, python_command
from evenflame._codegen.targets import supported_targets
from evenflame._codegen.threads import usable_cores
from evenflame._tracing.variations import Variation
from evenflame._tracing.verdicts import Difference, Run, difference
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
    "hashing": "It depends on the hash seed: the order of a set, or hash() of a string. Sort the set.",
    "threads": "It depends on the number of threads, as NumPy's matrix products do.",
    "target": "It depends on the CPU, as NumPy's products, sums and elementary functions do.",
    "unset_byte": "It depends on uninitialised memory, from `empty`, `resize_` or their kin.",
    "thread_order": "It depends on which of the program's threads runs first.",
}
_NOT_COVERED = (
    "Not covered: other inputs and arguments, paths that these runs did not take, other versions of Python and its\n"
    "packages, NumPy on other kinds of CPU, rare races, and files that native code or a spawned process writes."
)


class _Setting(NamedTuple):
    hashing: tuple[int, bool]
    """The hash seed, and whether sets are walked backwards."""
    threads: int
    target: str
    unset_byte: int
    thread_order: int

    def __str__(self) -> str:
        hashing = f"hash seed {self.hashing[0]}{' with sets reversed' * self.hashing[1]}"
        return f"target {self.target}, threads {self.threads}, {hashing}, new memory {self.unset_byte:#04x}"

    def environment(self) -> dict[str, str]:
        variables = {"EVENFLAME_ISA": self.target, "PYTHONHASHSEED": str(self.hashing[0])}
        variables |= Variation(self.unset_byte, self.hashing[1], self.thread_order).as_environment()
        held_back = _NUMPY_WITHOUT_AVX512 if self.target != supported_targets()[0].name else {}
        return {**os.environ, **dict.fromkeys(_THREAD_VARIABLES, str(self.threads)), **variables, **held_back}


def _settings() -> list[_Setting]:
    targets, cores = [target.name for target in supported_targets()], max(usable_cores(), 2)
    settings = [
        _Setting((1, False), cores, targets[0], 0x00, 1),
        _Setting((1, True), 1, targets[-1], 0xFF, -1),
        _Setting((2, False), cores + 1, targets[0], 0x3F, 0),
    ]
    # From 3.13 on, `list` reads a set without iterating over it, so only more seeds can turn its order round.
    last_seed = 7 if sys.version_info >= (3, 13) else 3
    return settings + [_Setting((seed, False), cores, targets[0], 0x40, 0) for seed in range(3, last_seed + 1)]


class _ProgramFailed(RuntimeError):
    pass


class _Runs:
    def __init__(self, arguments: argparse.Namespace, folder: Path, usual: _Setting) -> None:
        self.arguments, self.folder, self.usual, self.count = arguments, folder, usual, 0
        self.baseline = self._record(usual)

    def _record(self, setting: _Setting) -> Run:
        self.count += 1
        trace, stdout, stderr = (self.folder / name for name in (f"run {self.count}", "stdout", "stderr"))
        command = python_command(self.arguments, record=trace)
        print(f"Run {self.count}: {setting}", flush=True)
        # Files, since a pipe would make us wait for any child that the program leaves running.
        with stdout.open("wb") as out, stderr.open("wb") as err:
            done = subprocess.run(command, env=setting.environment(), stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        texts = stdout.read_bytes(), stderr.read_bytes()
        if done.returncode:
            ending = b"".join(texts).decode(errors="replace")[-_SHOWN_OUTPUT:]
            raise _ProgramFailed(f"the program failed with status {done.returncode}. Its output ends:\n{ending}")
        run = Run(trace, *texts, self.arguments.ignore)
        if not run.outcome.trace.complete:
            raise _ProgramFailed("the program ended by os._exit or exec, so the last of its trace is lost.")
        return run

    def difference_under(self, setting: _Setting) -> Difference | None:
        try:
            return difference(self.baseline, self._record(setting))
        except _ProgramFailed as error:
            return Difference(f"The first run succeeded, but in this one {error}")

    def culprit(self, unusual: _Setting) -> str:
        """Change one more part of the setting at a time, until the difference appears."""
        changed = [name for name in unusual._fields if getattr(self.usual, name) != getattr(unusual, name)]
        for count, part in enumerate(["", *changed[:-1]]):
            if self.difference_under(self.usual._replace(**{x: getattr(unusual, x) for x in changed[:count]})):
                return part
        return changed[-1]


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "leave out the printed lines and the files' paths that match this regular expression"
    parser.add_argument("--ignore", type=_pattern, action="append", default=[], metavar="PATTERN", help=text)
    add_program_arguments(parser)


def _certificate(runs: _Runs) -> str:
    run = runs.baseline
    counts = len(run.outcome.results), run.outcome.operators, sum(map(bool, run.printed)), len(run.files)
    return (
        f"Reproducible. All {runs.count} runs gave the same bits.\n"
        "Covered: results ({:,}, from {:,} operators), printed lines ({:,}) and saved files ({:,}).\n".format(*counts)
        + _NOT_COVERED
    )


def run(arguments: argparse.Namespace) -> int:
    if not arguments.is_module and arguments.program and arguments.program[0].endswith(".onnx"):
        arguments.is_module, arguments.program = True, ["evenflame._cli.run_model", *arguments.program]
    usual, *others = _settings()
    pass_to_children()
    with tempfile.TemporaryDirectory() as folder:
        runs = _Runs(arguments, Path(folder), usual)
        for setting in others:
            if found := runs.difference_under(setting):
                print(found.report, flush=True)
                if not found.is_explained:
                    print(_BLAME[runs.culprit(setting)])
                return 1
        if not runs.baseline.outcome.results:
            raise RuntimeError("the program ran no operator in its own process, so there is nothing to certify.")
    print(_certificate(runs))
    return 0
