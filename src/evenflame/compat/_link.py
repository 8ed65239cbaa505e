"""The files through which a virtual environment takes evenflame for PyTorch.

They form an ordinary installed distribution called `torch`, so installers count PyTorch as present. A constraints
file, named in the environment's `pip.conf`, keeps pip from replacing it with a newer release.
"""

from __future__ import annotations

import configparser
import csv
import importlib.metadata
import importlib.util
import io
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import evenflame
from evenflame._core.files import write_atomically
from evenflame.compat._version import FOLLOWED, MATCHING_TORCHVISION

_INSTALLER = "evenflame link"

_PACKAGE = '''\
"""Written by `evenflame link`: `torch` means evenflame here. `evenflame unlink` undoes that."""

import sys
import typing

if typing.TYPE_CHECKING:
    from evenflame import *
else:
    from evenflame.compat._alias import activate

    del sys.modules[__name__]
    activate()
'''

_METADATA = f"""\
Metadata-Version: 2.1
Name: torch
Version: {FOLLOWED}
Summary: Not PyTorch: `evenflame link` made this name mean evenflame. `evenflame unlink` undoes that.
Requires-Dist: jinja2
"""
"""Libraries count on PyTorch to bring Jinja: peft cannot save an adapter without it."""

_WHEEL = f"Wheel-Version: 1.0\nGenerator: {_INSTALLER}\nRoot-Is-Purelib: true\nTag: py3-none-any\n"

_CONSTRAINTS = f"""\
# Written by `evenflame link`, so that pip does not replace it with PyTorch. `evenflame unlink` removes this file.
torch=={FOLLOWED}
torchvision=={MATCHING_TORCHVISION}
"""


class Environment:
    """The virtual environment that this interpreter belongs to."""

    def __init__(self) -> None:
        if sys.prefix == sys.base_prefix:
            raise RuntimeError(
                f"{sys.executable} is not in a virtual environment. Make one with `python -m venv`, and install "
                "evenflame there. `evenflame run` needs none."
            )
        self.site = Path(sysconfig.get_path("purelib"))
        self.package = self.site / "torch"
        self.metadata = self.site / f"torch-{FOLLOWED}.dist-info"
        self.torchrun = Path(sysconfig.get_path("scripts"), "torchrun")
        self.constraints = Path(sys.prefix, "evenflame-constraints.txt")
        self.pip_config = Path(sys.prefix, "pip.conf")

    def link(self) -> dict[Path, str]:
        """Write the link, or bring it up to date. Return each path that was written, with its purpose."""
        if (other := self._other_torch()) is not None:
            raise RuntimeError(
                f"PyTorch is installed at {other}. Uninstall it first, or use `evenflame run`, which leaves it alone."
            )
        _read_config(self.pip_config)  # If that is malformed, refuse before anything is changed.
        self.unlink()
        try:
            self._write_distribution()
            self._constrain_pip()
        except BaseException:
            self.unlink()
            raise
        return {
            self.package: "`import torch` gives evenflame",
            self.metadata: f"installers see torch {FOLLOWED}",
            self.torchrun: "starts ranks",
            self.constraints: "the releases that match",
            self.pip_config: "holds pip to those",
        }

    def unlink(self) -> list[Path]:
        """Remove what `link` wrote, and nothing that has since replaced it. Return the paths that changed."""
        changed = self._release_pip()
        ours = [*self._linked_metadata(), self.constraints]
        if _was_written_by_link(self.package / "__init__.py"):
            ours.append(self.package)
        if _was_written_by_link(self.torchrun):
            ours.append(self.torchrun)
        for path in filter(Path.exists, ours):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
            changed.append(path)
        return changed

    def _linked_metadata(self) -> list[Path]:
        """Also that of a link made by an evenflame which followed another release."""
        return list(self.site.glob("torch-*+evenflame.dist-info"))

    def _other_torch(self) -> Path | None:
        for distribution in importlib.metadata.distributions(name="torch"):
            if not distribution.version.endswith("+evenflame"):
                return Path(str(distribution.locate_file("torch")))
        has_code = any(self.package.rglob("*.py"))
        if has_code and not _was_written_by_link(self.package / "__init__.py"):
            return self.package
        return None

    def _write_distribution(self) -> None:
        launcher = f'exec {shlex.quote(sys.executable)} -m torch.distributed.run "$@"'
        files = {
            self.package / "__init__.py": _PACKAGE,
            self.package / "py.typed": "",
            **{self.package / path: text for path, text in _editor_stubs()},
            self.torchrun: f"#!/bin/sh\n# Written by `{_INSTALLER}`.\n{launcher}\n",
            self.metadata / "METADATA": _METADATA,
            self.metadata / "WHEEL": _WHEEL,
            self.metadata / "INSTALLER": f"{_INSTALLER}\n",
            self.metadata / "top_level.txt": "torch\n",
        }
        record = io.StringIO()
        listed = [*files, self.metadata / "RECORD"]
        csv.writer(record).writerows((os.path.relpath(path, self.site), "", "") for path in listed)
        files[self.metadata / "RECORD"] = record.getvalue()
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        self.torchrun.chmod(0o755)

    def _constrain_pip(self) -> None:
        config = _read_config(self.pip_config)
        own = config.get("install", "constraint", fallback="").split()
        # Our setting hides one from a wider scope, so the constraints file includes what that named.
        hidden = [] if own else _configured_constraints()
        included = "".join(f"--constraint {shlex.quote(file)}\n" for file in hidden)
        self.constraints.write_text(_CONSTRAINTS + included, encoding="utf-8")
        # pip splits this setting at spaces, which a URL does not have.
        config.read_dict({"install": {"constraint": " ".join([*own, self.constraints.as_uri()])}})
        _write_config(self.pip_config, config)

    def _release_pip(self) -> list[Path]:
        config = _read_config(self.pip_config)
        named = config.get("install", "constraint", fallback="").split()
        others = [file for file in named if not file.endswith(self.constraints.name)]
        if others == named:
            return []
        if others:
            config["install"]["constraint"] = " ".join(others)
        else:
            del config["install"]["constraint"]
        if not config["install"]:
            del config["install"]
        _write_config(self.pip_config, config)
        return [self.pip_config]


def _was_written_by_link(file: Path) -> bool:
    return file.is_file() and f"Written by `{_INSTALLER}`".encode() in file.read_bytes()


def _editor_stubs() -> Iterator[tuple[Path, str]]:
    """A stub for each public module, since editors do not run import hooks."""
    root = Path(evenflame.__file__).parent
    for file in sorted(root.rglob("*.py")):
        path = file.relative_to(root)
        names = [name for name in path.with_suffix("").parts if name != "__init__"]
        if names and not any(name.startswith("_") for name in names):
            yield path.with_suffix(".pyi"), f"from evenflame.{'.'.join(names)} import *\n"


def _configured_constraints() -> list[str]:
    """The constraints files that pip's configuration files now give `pip install`."""
    if importlib.util.find_spec("pip") is None:
        return []
    listing = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True).stdout
    settings = dict(line.partition("=")[::2] for line in listing.splitlines())
    quoted = settings.get("install.constraint") or settings.get("global.constraint") or ""
    files = quoted.strip("'\"").replace("\\n", " ").split()
    return [file if "://" in file else os.path.abspath(file) for file in files]


def _read_config(path: Path) -> configparser.RawConfigParser:
    config = configparser.RawConfigParser()
    try:
        config.read(path, encoding="utf-8")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    return config


def _write_config(path: Path, config: configparser.RawConfigParser) -> None:
    if not config.sections():
        path.unlink(missing_ok=True)
        return
    text = io.StringIO()
    config.write(text)
    write_atomically(path, [text.getvalue().encode()])
