"""The import hook behind the alias. `torch.a.b` is the very module that `evenflame.a.b` is.

A module or name is looked for in evenflame, then in `_overlay`, and last among the placeholders.
"""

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
from evenflame.compat import _missing, _placeholders
from evenflame.compat._extensions import explain_failed_imports
from evenflame.compat._mpi_probe import refuse_if_only_probing
from evenflame.compat._pickles import register_classes
from evenflame.compat._version import FOLLOWED

_FOR_CHILDREN = str(Path(__file__).with_name("_path"))
_NATIVE, _OVERLAY = "evenflame", "evenflame.compat._overlay"
_SOURCES = Path(evenflame.__file__).parent.parent


def _in(home: str, alias: str) -> str | None:
    """The name of the module that stands for `alias` in a package of ours, if there is one. Nothing is imported."""
    if home == _NATIVE and alias.startswith("torch._"):
        return None  # Our private layers are not PyTorch's, though a name such as `_ops` is the same.
    name = home + alias.removeprefix("torch")
    path = _SOURCES.joinpath(*name.split("."))
    return name if (path / "__init__.py").is_file() or path.with_suffix(".py").is_file() else None


def _real_name(alias: str) -> str | None:
    return _in(_NATIVE, alias) or _in(_OVERLAY, alias)


def _is_module(alias: str) -> bool:
    return bool(_real_name(alias)) or _placeholders.is_module(alias)


class _Alias(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "mpi4py.MPI":
            refuse_if_only_probing()
        if name == "functorch":
            return importlib.util.spec_from_file_location(name, Path(__file__).with_name("_functorch.py"))
        if name.partition(".")[0] != "torch":
            return None
        if _is_module(name):
            return ModuleSpec(name, self, is_package=name == "torch")
        if sys._getframe(2).f_globals is vars(importlib.util):
            return None  # A probe, not an import.
        raise ModuleNotFoundError(_missing.lacks(name), name=_NATIVE + name.removeprefix("torch"))

    def get_code(self, name: str) -> Any:
        """For `python -m torch.x`."""
        return compile(f"import runpy; runpy.run_module({_real_name(name)!r}, run_name='__main__')", name, "exec")

    def exec_module(self, module: ModuleType) -> None:
        alias = module.__name__
        if alias == "torch":
            _fill_root(module)
        elif real := _real_name(alias):
            sys.modules[alias] = module = importlib.import_module(real)
            _register_shadowed(module, alias)
        _extend(module, alias)


def _register_shadowed(package: ModuleType, alias: str) -> None:
    """Count as imported each submodule whose name the package gives to a function, such as `nn.utils.weight_norm`.

    Python binds a submodule's name when it first imports it, which would put the module in the function's place.
    """
    for name, member in list(vars(package).items()):
        if (submodule := sys.modules.get(f"{package.__name__}.{name}", member)) is not member:
            sys.modules[f"{alias}.{name}"] = submodule
            _extend(submodule, f"{alias}.{name}")


def _fill_root(torch: ModuleType) -> None:
    """The root is a module of its own, since its version differs from ours."""

    def find(name: str) -> Any:
        if name.startswith("_") and isinstance(vars(evenflame).get(name), ModuleType):
            raise AttributeError(name)
        return getattr(evenflame, name)

    public = {name: x for name, x in vars(evenflame).items() if name[0] != "_" and not isinstance(x, ModuleType)}
    vars(torch).update(public, __version__=FOLLOWED, __file__=evenflame.__file__)
    vars(torch).update(__getattr__=find, __dir__=evenflame.__dir__, finfo=_placeholders.finfo, torch=torch)


_extended: set[ModuleType] = set()


def _extend(module: ModuleType, alias: str) -> None:
    """Let a module, and the submodules that it has imported, answer for all that the alias has under its name."""
    if module in _extended:
        return
    _extended.add(module)
    register_classes(module, alias)
    own = vars(module).get("__getattr__")

    def find(name: str) -> Any:
        if name.startswith("__") and name not in ("__config__", "__future__"):
            raise AttributeError(f"module {alias!r} has no attribute {name!r}")
        if _is_module(f"{alias}.{name}"):
            return importlib.import_module(f"{alias}.{name}")
        found = _attribute(own, alias, name)
        setattr(module, name, found)
        return found

    vars(module)["__getattr__"] = find
    if _in(_OVERLAY, alias) or _placeholders.is_module(alias):
        vars(module).setdefault("__path__", [])  # Only a package can have submodules imported.
    for name, member in list(vars(module).items()):
        if isinstance(member, ModuleType) and member.__name__ == f"{module.__name__}.{name}":
            _extend(member, f"{alias}.{name}")


def _attribute(own: Any, alias: str, name: str) -> Any:
    if own is not None:
        try:
            return own(name)
        except AttributeError:
            pass
    if (overlay := _in(_OVERLAY, alias)) and name in (extras := vars(importlib.import_module(overlay))):
        return extras[name]
    return _placeholders.find(alias, name)


_alias = _Alias()


def pass_to_children() -> None:
    inherited = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([_FOR_CHILDREN, *inherited]))


def is_installed() -> bool:
    """Return whether `import torch` gives evenflame in this process."""
    return _alias in sys.meta_path


def activate() -> None:
    """Make `torch` and its submodules mean evenflame in this process."""
    if not is_installed():
        sys.meta_path.insert(0, _alias)
        explain_failed_imports()
        _missing.report_on_death()
    importlib.import_module("torch")


def install() -> None:
    """Make `torch` and its submodules mean evenflame, here and in child processes. No file is changed.

    Call it before anything imports `torch`. In an environment that `evenflame link` has linked, it is not needed.

    Raises:
        RuntimeError: if PyTorch is already imported.
    """
    if is_installed():
        return
    if "torch" in sys.modules:
        raise RuntimeError("PyTorch is already imported. Call evenflame.compat.install() before anything imports it.")
    if _FOR_CHILDREN not in sys.path:
        sys.path.insert(0, _FOR_CHILDREN)  # Libraries read the version from the metadata in there.
    pass_to_children()
    activate()
