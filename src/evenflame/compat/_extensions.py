"""What to say about compiled PyTorch extensions, which cannot work."""

from __future__ import annotations

import re
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import Any

_NEEDS_PYTORCH = re.compile(r"lib(torch|c10)\w*\.|undefined symbol: _ZNK?(3c10|2at|5torch)")


def cannot_work(what: str) -> str:
    return (
        f"{what} needs a compiled PyTorch extension. Those link against PyTorch's C++ library, so they cannot work "
        "with evenflame. Use a version written in Python, or run this part on PyTorch."
    )


def explain_failed_imports() -> None:
    """Replace the dynamic linker's complaint about a module that wants PyTorch's C++ library."""
    create = ExtensionFileLoader.create_module

    def create_module(loader: ExtensionFileLoader, spec: ModuleSpec) -> Any:
        try:
            return create(loader, spec)
        except ImportError as error:
            if _NEEDS_PYTORCH.search(str(error)):
                raise ImportError(cannot_work(f"importing {spec.name}"), name=spec.name) from error
            raise

    ExtensionFileLoader.create_module = create_module  # type: ignore[assignment,method-assign]
