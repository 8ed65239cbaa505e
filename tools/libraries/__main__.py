"""Install libraries in a linked environment, import every module of each, and run its quick start.

python -m tools.libraries FOLDER                      # all of them; FOLDER gets the environment and the logs
python -m tools.libraries FOLDER kornia monai         # only these, keeping the others' results
python -m tools.libraries FOLDER --own-tests zuko     # its own tests, from its source distribution
python -m tools.libraries FOLDER --write              # write docs/libraries.md from the results so far
"""

from __future__ import annotations

import argparse
import collections
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import venv
from pathlib import Path
from typing import Any

from tools.libraries.listing import ALSO_INSTALLED, IMPORT_NAMES, PARTS_OF_OWN_TESTS

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "libraries.md"
_SETTINGS = {"HF_HUB_OFFLINE": "1", "KERAS_BACKEND": "torch", "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false"}
_TIME_LIMIT = 1800


class Survey:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.python = self.folder / "bin" / "python"
        self.results = self.folder / "results"

    def install(self) -> None:
        """As the README tells a user to."""
        venv.create(self.folder, with_pip=True)
        self._python("-m", "pip", "install", "--quiet", "--editable", ROOT)
        self._python("-m", "evenflame", "link")
        self._python("-m", "pip", "install", "--quiet", *IMPORT_NAMES, *ALSO_INSTALLED)

    def _python(self, *arguments: Any) -> None:
        subprocess.run([self.python, *arguments], check=True)

    def version(self, library: str) -> str:
        site = [str(path) for path in self.folder.glob("lib/*/site-packages")]
        return next(iter(importlib.metadata.distributions(name=library, path=site))).version

    def run(self, task: str, library: str, argument: Any = None) -> None:
        """Each task has a process and a working folder of its own. One that dies leaves no result."""
        result, work = self.results / f"{library}.{task}.json", self.results / "work"
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir(parents=True)
        result.unlink(missing_ok=True)
        command = [self.python, "-m", "tools.libraries.worker", task, argument or IMPORT_NAMES[library], result]
        paths = os.pathsep.join([*filter(None, [os.environ.get("PYTHONPATH")]), str(ROOT)])
        variables = {**os.environ, **_SETTINGS, "PYTHONPATH": paths, "YOLO_CONFIG_DIR": str(work)}
        with result.with_suffix(".log").open("w") as log:
            options: Any = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "timeout": _TIME_LIMIT}
            try:
                subprocess.run(command, cwd=work, env=variables, **options)
            except subprocess.TimeoutExpired:
                print(f"{library}: {task} took over {_TIME_LIMIT} s.")

    def run_own_tests(self, library: str) -> None:
        sources = self.folder / "sources" / library
        if not sources.exists():
            wanted = f"{library}=={self.version(library)}"
            self._python("-m", "pip", "download", "-q", "--no-deps", "--no-binary", library, "-d", sources, wanted)
            shutil.unpack_archive(next(sources.iterdir()), sources, filter="data")
        tests = next((path for path in sources.glob("*/test*") if path.is_dir()), None)
        if tests is None:
            raise SystemExit(f"the source distribution of {library} holds no tests.")
        self.run("own_tests", library, os.pathsep.join(str(tests / x) for x in PARTS_OF_OWN_TESTS.get(library, [""])))

    def result(self, task: str, library: str) -> Any:
        file = self.results / f"{library}.{task}.json"
        return json.loads(file.read_text(encoding="utf-8")) if file.exists() else None

    def row(self, library: str) -> str:
        imports, start, tests = (self.result(task, library) for task in ("imports", "quick_start", "own_tests"))
        failures = [x for x in imports["failures"].values() if x["is_ours"]] if imports else []
        failures += [start["failure"]] if start and start["failure"] else []
        lacking = collections.Counter(name for x in failures for name in re.findall(r"lacks ([\w.:]*\w)", x["cause"]))
        ours = sum(x["is_ours"] for x in imports["failures"].values()) if imports else 0
        part = " (a part)" if library in PARTS_OF_OWN_TESTS else ""
        cells = [
            library,
            self.version(library),
            f"{imports['imported']} of {imports['imported'] + ours}" if imports else "no result",
            "no result" if start is None else "fails" if start["failure"] else "passes",
            f"{tests['passed']} of {tests['passed'] + tests['failed']}{part}" if tests else "",
            ", ".join(f"`{name}`" for name, _ in lacking.most_common(3)),
        ]
        return f"| {' | '.join(cells)} |"

    def write(self) -> None:
        """The page's text stays, and its table, which comes last, is replaced."""
        text = PAGE.read_text(encoding="utf-8").partition("\n| Library |")[0]
        head = ["| Library | Version | Modules that import | Quick start | Its own tests that pass | What is lacking |"]
        PAGE.write_text("\n".join([text, *head, "|" + " --- |" * 6, *map(self.row, IMPORT_NAMES), ""]), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("libraries", nargs="*")
    parser.add_argument("--only", choices=["imports", "quick_start"])
    parser.add_argument("--own-tests", action="store_true")
    parser.add_argument("--write", action="store_true")
    options = parser.parse_intermixed_args()
    if unknown := set(options.libraries) - set(IMPORT_NAMES):
        parser.error(f"not in tools/libraries/listing.py: {sorted(unknown)}")
    survey = Survey(options.folder)
    if options.write:
        return survey.write()
    if not survey.python.exists():
        survey.install()
    for library in options.libraries or IMPORT_NAMES:
        if options.own_tests:
            survey.run_own_tests(library)
        else:
            for task in [options.only] if options.only else ["imports", "quick_start"]:
                survey.run(task, library)
        print(survey.row(library), flush=True)


main()
