"""How tensors print."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from evenflame._codegen.records import record
from evenflame._core import devices, dtypes
from evenflame._core.modes import changed_modes
from evenflame._core.operators import method, ops, plain_function
from evenflame._core.tensor import Tensor


@record
class _Style:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {"default": _Style(), "short": _Style(precision=2, edgeitems=2), "full": _Style(threshold=math.inf)}
_style = _Style()


@plain_function
def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set the digits shown, the size above which only `edgeitems` at each end are, and the line's width."""
    global _style
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"set_printoptions: profile must be one of {', '.join(_PROFILES)}, but got {profile!r}.")
    given: dict[str, Any] = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    _style = replace(_PROFILES.get(profile or "", _style), sci_mode=sci_mode, **changes)


def _number_format(values: list[Any]) -> Callable[[Any], str]:
    """One format for all the values, as wide as the widest that is finite and not zero."""
    if isinstance(values[0], complex):
        real, imag = _number_format([x.real for x in values]), _number_format([x.imag for x in values])
        width = len(real(1)) + len(imag(1)) + 1
        return lambda value: f"{real(value.real)}+{imag(value.imag).lstrip()}j".replace("+-", "-").rjust(width)
    if not isinstance(values[0], float):
        width = max(len(str(value)) for value in values)
        return lambda value: str(value).rjust(width)
    telling = [value for value in values if value and math.isfinite(value)]
    smallest, largest = min(map(abs, telling), default=1), max(map(abs, telling), default=1)
    whole = all(value.is_integer() for value in telling)
    scientific = largest / smallest > 1000 or largest > 1e8 or smallest < 1e-4
    if scientific if _style.sci_mode is None else _style.sci_mode:
        spec = f".{_style.precision}e"
    else:
        spec = "#.0f" if whole else f".{_style.precision}f"
    width = max((len(format(value, spec)) for value in telling), default=1)
    return lambda value: format(value, spec).rjust(width)


def _nested_text(values: Any, cut: list[bool], show: Callable[[Any], str], indent: int) -> str:
    """`cut` says, for each remaining dimension, whether its middle was left out."""
    if not cut:
        return show(values)
    items = [_nested_text(item, cut[1:], show, indent + 1) for item in values]
    per_line = max(1, (_style.linewidth - indent) // (len(show(1)) + 2)) if len(cut) == 1 else 1
    if cut[0]:
        items.insert(_style.edgeitems, " ..." if len(cut) == 1 else "...")
    lines = [", ".join(items[start : start + per_line]) for start in range(0, len(items), per_line)]
    return "[" + ("," + "\n" * max(1, len(cut) - 1) + " " * (indent + 1)).join(lines) + "]"


def _values_text(x: Tensor, indent: int) -> str:
    edge = _style.edgeitems
    cut = [x.numel() > _style.threshold and size > 2 * edge for size in x.shape]
    for dim, size in enumerate(x.shape):
        if cut[dim]:
            x = ops.cat([x.narrow(dim, 0, edge), x.narrow(dim, size - edge, edge)], dim)
    show = _number_format(x.flatten().tolist() or [0])
    return _nested_text(x.tolist(), cut, show, indent)


def _notes(x: Tensor) -> list[str]:
    has_values = x.numel() > 0 and not x.is_meta
    default = dtypes.get_default_dtype()
    implied = (default, default.to_complex(), dtypes.int64, dtypes.bool) if has_values else (default,)
    notes = {
        "device='meta'": x.is_meta,
        f"size={tuple(x.shape)}": x.is_meta or (not has_values and x.ndim != 1),
        f"dtype={x.dtype}": x.dtype not in implied,
        f"layout={x.layout}": x.layout is not devices.strided,
        f"grad_fn={x.grad_fn}": x.grad_fn is not None,
        "requires_grad=True": x.requires_grad and x.is_leaf,
    }
    return [note for note, applies in notes.items() if applies]


def _closed(text: str, notes: list[str]) -> str:
    for note in notes:
        fits = len(text.rpartition("\n")[2]) + len(note) + 4 <= _style.linewidth
        text += (", " if fits else ",\n       ") + note
    return text + ")"


@method
def __repr__(self: Tensor) -> str:
    text = "tensor("
    with changed_modes(grad=False):
        text += "..." if self.is_meta else _values_text(self.to_dense(), len(text)) if self.numel() else "[]"
    return _closed(text, _notes(self))


def sparse_text(x: Tensor, parts: dict[str, Tensor]) -> str:
    """A sparse tensor as its named indices and values."""
    text = "tensor("
    for name, part in parts.items():
        start = f"{name}=tensor("
        values = _values_text(part, len("tensor(" + start)) if part.numel() else f"[], size={tuple(part.shape)}"
        text += f"{start}{values}),\n       "
    size = f"size={tuple(x.shape)}"
    return _closed(text + size, [f"nnz={len(parts['values'])}", *(note for note in _notes(x) if note != size)])


@method
def __format__(self: Tensor, spec: str) -> str:
    return format(self.item(), spec) if self.ndim == 0 and not self.is_meta else object.__format__(self, spec)
