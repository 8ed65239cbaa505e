"""The import hook behind the alias. `torch.a.b` is the very module that `evenflame.a.b` is."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import evenflame
from evenflame.compat._version import FOLLOWED

_FOR_CHILDREN = str(Path(__file__).with_name("_path"))
_OVERLAY = f"{__package__}._overlay"


def _exists(name: str) -> bool:
    try:
        return name in sys.modules or importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:
        return False


def _real_name(alias: str) -> str | None:
    path = alias.removeprefix("torch.")
    # Our private layers are not PyTorch's, though a name such as `_ops` is the same.
    homes = (_OVERLAY,) if path.startswith("_") else ("evenflame", _OVERLAY)
    return next((name for home in homes if _exists(name := f"{home}.{path}")), None)


class _Alias(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "torch":
            return ModuleSpec(name, self, is_package=True)
        return ModuleSpec(name, self) if name.startswith("torch.") and _real_name(name) else None

    def get_code(self, name: str) -> Any:
        """For `python -m torch.x`."""
        return compile(f"import runpy; runpy.run_module({_real_name(name)!r}, run_name='__main__')", name, "exec")

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "torch":
            _fill_root(module)
        else:
            sys.modules[module.__name__] = importlib.import_module(str(_real_name(module.__name__)))


def _fill_root(torch: ModuleType) -> None:
    """The root is a module of its own, since its version differs from ours."""

    def find(name: str) -> Any:
        if not name.startswith("__") and _real_name(f"torch.{name}"):
            return importlib.import_module(f"torch.{name}")
        return getattr(evenflame, name)

    vars(torch).update({name: value for name, value in vars(evenflame).items() if not name.startswith("_")})
    vars(torch).update(__version__=FOLLOWED, __file__=evenflame.__file__, __getattr__=find, __dir__=evenflame.__dir__)


_alias = _Alias()


def pass_to_children() -> None:
    inherited = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([_FOR_CHILDREN, *inherited]))


def is_installed() -> bool:
    """Return whether `import torch` gives evenflame in this process."""
    return _alias in sys.meta_path


def install() -> None:
    """Make `torch` and its submodules mean evenflame, here and in child processes. No file is changed."""
    if is_installed():
        return
    if "torch" in sys.modules:
        raise RuntimeError("PyTorch is already imported. Call evenflame.compat.install() before anything imports it.")
    sys.meta_path.insert(0, _alias)
    if _FOR_CHILDREN not in sys.path:
        sys.path.insert(0, _FOR_CHILDREN)  # Libraries read the version from the metadata in there.
    pass_to_children()
    importlib.import_module("torch")
