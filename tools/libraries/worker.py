"""Try one library, inside the linked environment: `python -m tools.libraries.worker TASK NAME RESULT_FILE`."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_NOT_LIBRARY = re.compile(r"__main__|tests?|test_\w+|conftest|setup|examples?|scripts|benchmarks?|.*\W.*")
_LOCAL = (None, "", "localhost", "127.0.0.1", "::1")


def _stay_offline(event: str, arguments: tuple[Any, ...]) -> None:
    """Some libraries look for updates, or report their use, when they are imported."""
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in _LOCAL:
        raise OSError(f"the survey of libraries does not reach {host}.")


def _modules(package: str) -> Iterator[str]:
    spec = importlib.util.find_spec(package)
    assert spec is not None and spec.submodule_search_locations, f"{package} is not installed."
    root = Path(spec.submodule_search_locations[0])
    for file in sorted(root.rglob("*.py")):
        parts = [part for part in file.relative_to(root).with_suffix("").parts if part != "__init__"]
        if not any(map(_NOT_LIBRARY.fullmatch, parts)):
            yield ".".join([package, *parts])


def _first_cause(error: BaseException) -> BaseException:
    cause = error.__cause__ or error.__context__
    return error if cause is None else _first_cause(cause)


def _describe(error: BaseException) -> dict[str, Any]:
    cause = _first_cause(error)
    frames = traceback.extract_tb(cause.__traceback__)
    last = frames[-1] if frames else traceback.FrameSummary("", 0, "")
    wants_package = isinstance(cause, ImportError) and "evenflame" not in str(cause)
    points_at_us = re.search(r"evenflame|\btorch\b", f"{cause} {last.filename} {last.line}")
    return {
        "is_ours": bool(points_at_us) and not wants_package,
        "cause": f"{type(cause).__name__}: {cause}"[:300],
        "place": [f"{frame.filename}:{frame.lineno}" for frame in frames if "importlib" not in frame.filename][-4:],
    }


def imports(package: str) -> dict[str, Any]:
    names, failures = list(_modules(package)), {}
    for name in names:
        try:
            importlib.import_module(name)
        except (Exception, SystemExit) as error:
            failures[name] = _describe(error)
    return {"imported": len(names) - len(failures), "failures": failures}


def quick_start(package: str) -> dict[str, Any]:
    import torch

    from tools.libraries import quick_starts

    torch.manual_seed(0)
    try:
        getattr(quick_starts, package)()
    except Exception as error:
        traceback.print_exc()
        return {"failure": _describe(error)}
    return {"failure": None}


def own_tests(paths: str) -> dict[str, Any]:
    import pytest

    outcomes: dict[str, str] = {}

    class Counter:
        def pytest_runtest_logreport(self, report: Any) -> None:
            if outcomes.get(report.nodeid, "passed") == "passed":
                outcomes[report.nodeid] = report.outcome

        def pytest_collectreport(self, report: Any) -> None:
            if report.failed:
                outcomes[report.nodeid] = "failed"

    options = ["-q", "--tb=line", "--continue-on-collection-errors", "-p", "no:cacheprovider", "-o", "addopts="]
    pytest.main([*paths.split(os.pathsep), *options], plugins=[Counter()])
    return {kind: list(outcomes.values()).count(kind) for kind in ("passed", "failed")}


if __name__ == "__main__":
    task, name, result_file = sys.argv[1:]
    del sys.argv[1:]
    sys.addaudithook(_stay_offline)
    Path(result_file).write_text(json.dumps(globals()[task](name), indent=1), encoding="utf-8")
