"""Make inputs for tests, and compare their results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from evenflame._core import dtypes
from evenflame._core.limits import finfo, iinfo
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor

__all__ = ["assert_close", "make_tensor"]

_RTOL_AND_ATOL = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex64": (1.3e-6, 1e-5),
    "complex128": (1e-7, 1e-7),
}
_NUMBERS = (bool, int, float, complex, np.number, np.bool_)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless `|actual - expected| <= atol + rtol * |expected|` everywhere.

    They may be tensors, arrays, numbers, or sequences and mappings of them. The tolerances default by dtype.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither.")
    checked = {"shape": True, "device": check_device, "dtype": check_dtype, "layout": check_layout}
    attributes = [name for name, wanted in (checked | {"stride": check_stride}).items() if wanted]
    for path, left, right in _pairs(actual, expected, ""):
        x, y = _as_tensors(left, right, allow_subclasses)
        names = ["dtype"] * (check_dtype and type(left) is not type(right)) if _is_number(left) else attributes
        tolerances = None if rtol is None or atol is None else (rtol, atol)
        if problem := _unlike(x, y, names) or _far_apart(x, y, tolerances, equal_nan):
            problem += f"\n\nThe failure is at item {path}." if path else ""
            raise AssertionError(msg(problem) if callable(msg) else msg or problem)


def _is_number(x: Any) -> bool:
    return isinstance(x, _NUMBERS)


def _pairs(actual: Any, expected: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    keys: Any
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if actual.keys() != (keys := expected.keys()):
            raise AssertionError(f"The keys of the mappings{path} differ: only one has {actual.keys() ^ keys}.")
    elif all(isinstance(x, Sequence) and not isinstance(x, str) for x in (actual, expected)):
        if len(actual) != len(keys := range(len(expected))):
            raise AssertionError(f"The lengths of the sequences{path} differ: {len(actual)} != {len(expected)}.")
    else:
        if actual is not None or expected is not None:
            yield path, actual, expected
        return
    for key in keys:
        yield from _pairs(actual[key], expected[key], f"{path}[{key!r}]")


def _as_tensors(actual: Any, expected: Any, allow_subclasses: bool) -> list[Tensor]:
    if _is_number(actual) and _is_number(expected):
        return [ops.as_tensor(np.array(np.array(x).item())) for x in (actual, expected)]
    are_related = isinstance(actual, type(expected)) or isinstance(expected, type(actual))
    are_alike = are_related if allow_subclasses else type(actual) is type(expected)
    if not (are_alike and isinstance(actual, (Tensor, np.ndarray))):
        raise TypeError(f"assert_close cannot compare {type(actual).__name__} with {type(expected).__name__}.")
    return [ops.as_tensor(x).detach() for x in (actual, expected)]


def _unlike(actual: Tensor, expected: Tensor, attributes: Sequence[str]) -> str | None:
    for name in attributes:
        x, y = (tensor.stride() if name == "stride" else getattr(tensor, name) for tensor in (actual, expected))
        if x != y:
            return f"The values for attribute {name!r} do not match: {x} != {y}."
    return None


def _far_apart(actual: Tensor, expected: Tensor, tolerances: tuple[float, float] | None, equal_nan: bool) -> str | None:
    if actual.is_meta or expected.is_meta:
        return None
    rtol, atol = tolerances or max(_RTOL_AND_ATOL.get(x.dtype._name, (0, 0)) for x in (actual, expected))
    x, y = (_widened(tensor) for tensor in (actual, expected))
    if rtol == atol == 0:
        wrong = (x != y) & ~(np.isnan(x) & np.isnan(y) & equal_nan)
    else:
        wrong = ~np.isclose(x, y, rtol, atol, equal_nan)
    if not wrong.any():
        return None
    lines = [
        f"{'Tensor-likes' if x.ndim else 'Scalars'} are not {'close' if rtol or atol else 'equal'}!\n",
        f"Mismatched elements: {wrong.sum()} / {wrong.size} ({wrong.mean():.1%})",
    ]
    with np.errstate(all="ignore"):
        distance = np.abs(x * 1.0 - y)
        for kind, error, allowed in (("absolute", distance, atol), ("relative", distance / np.abs(y), rtol)):
            worst = tuple(map(int, np.unravel_index(np.where(wrong, error, -1).argmax(), x.shape)))
            lines.append(f"Greatest {kind} difference: {error[worst]} at index {worst} (up to {allowed} allowed)")
    return "\n".join(lines)


def _widened(x: Tensor) -> np.ndarray:
    x = x.full_tensor() if hasattr(x, "full_tensor") else x.to_dense()
    return (x.to(dtypes.float64) if x.dtype.is_floating_point else x)._array()


def make_tensor(
    *shape: Any,
    dtype: dtypes.dtype,
    device: Any,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """Return a tensor of values drawn uniformly from `[low, high)`, as far as the dtype reaches.

    The range defaults to `[-9, 9)`, and for integers to `[-9, 10)`. `noncontiguous` leaves gaps between the elements.
    `exclude_zero` puts the dtype's smallest positive normal value in each zero's place.
    """
    sizes = tuple(shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape)
    if noncontiguous and memory_format is not None:
        raise ValueError("make_tensor: give noncontiguous or memory_format, not both.")
    if requires_grad and not dtype._has_gradient:
        raise ValueError(f"make_tensor: a tensor of {dtype} cannot require grad.")
    if any(bound is not None and math.isnan(bound) for bound in (low, high)):
        raise ValueError(f"make_tensor: low and high must not be NaN, but got {low} and {high}.")
    has_gaps = noncontiguous and math.prod(sizes) > 1
    x = ops.empty((*sizes[:-1], 2 * sizes[-1]) if has_gaps else sizes, dtype=dtype, device=device)
    if dtype._has_gradient:
        limits: Any = finfo(dtype)
        bounds = _bounds(-9 if low is None else low, 9 if high is None else high, limits.min, limits.max, dtype)
        _fill_uniformly(ops.view_as_real(x) if dtype.is_complex else x, *bounds)
    else:
        least, most = (0, 1) if dtype is dtypes.bool else (iinfo(dtype).min, iinfo(dtype).max)
        bounds = _bounds(-9 if low is None else low, 10 if high is None else high, least, most + 1, dtype)
        x.random_(math.ceil(bounds[0]), min(math.ceil(bounds[1]), 2**63 - 1))
    if exclude_zero:
        x.masked_fill_(x == 0, limits.tiny if dtype._has_gradient else 1)
    if has_gaps:
        x = x[..., 1::2]
    elif memory_format is not None:
        x = x.clone(memory_format=memory_format)
    return x.requires_grad_(requires_grad)


def _bounds(low: float, high: float, least: float, most: float, dtype: dtypes.dtype) -> tuple[float, float]:
    if low > high or (low == high and not dtype._has_gradient):
        raise ValueError(f"make_tensor: low must be less than high, but got {low} and {high}.")
    if high < least or low > most:
        raise ValueError(f"make_tensor: no value of {dtype} is from {low} to {high}.")
    return max(low, least), min(high, most)


def _fill_uniformly(x: Tensor, low: float, high: float) -> None:
    if high - low < finfo(x.dtype).max:
        x.uniform_(low, high)
    else:  # The width of the range would overflow.
        x.uniform_(low / 2, high / 2).mul_(2)
