"""A fingerprint of tensors' bits."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

from evenflame._core.operators import function, ops
from evenflame._core.tensor import Tensor

_FORMAT = b"evenflame digest 1\n"


def _pieces(x: Any) -> Iterator[Any]:
    """Bytes that spell `x` out. Each part states its kind and length, so no two things share a spelling."""
    if isinstance(x, Tensor) and x._type.place.is_sparse:
        merged = x.detach().to_sparse().coalesce()
        yield f"sparse{list(x.shape)}\n".encode()
        yield from _pieces((merged.indices(), merged.values()))
    elif isinstance(x, Tensor):
        values = ops.view_as_real(x.detach()) if x.is_complex() else x.detach()
        if values.is_floating_point():
            values = values.masked_fill(values.isnan(), math.nan)
        yield f"{x.dtype._name}{list(x.shape)}\n".encode()
        yield values.contiguous()._array().reshape(-1).view("u1")
    elif hasattr(x, "state_dict"):
        yield from _pieces(x.state_dict())
        for name, module in x.named_modules() if hasattr(x, "named_modules") else ():
            if hasattr(type(module), "_weights_outside_state"):
                yield from _pieces((name, module._weights_outside_state()))
    elif isinstance(x, Mapping):
        yield f"mapping {len(x)}\n".encode()
        for key in sorted(x, key=repr):
            yield from _pieces(key)
            yield from _pieces(x[key])
    elif isinstance(x, (list, tuple)):
        yield f"sequence {len(x)}\n".encode()
        for item in x:
            yield from _pieces(item)
    elif x is None or isinstance(x, (int, float, str, bytes)):
        yield f"{x!a}\n".encode()
    else:
        raise TypeError(f"digest: expected tensors, modules or state dicts, but found {type(x).__name__}.")


@function
def digest(x: Any) -> str:
    """Return the SHA-256, in hex, of a tensor, module, optimizer or state dict.

    It covers names, dtypes, shapes and values. Layout, the order of keys and the kind of NaN do not count.

    Args:
        x: also a list, tuple or dict of those, and of plain numbers and strings.

    Example:
        >>> ef.digest(ef.ones(2, 3)) == ef.digest(ef.ones(3, 2).t())
        True
        >>> ef.digest(ef.arange(3))[:16]
        'a5f1950eaf09c32e'
    """
    state = hashlib.sha256(_FORMAT)
    for piece in _pieces(x):
        state.update(piece)
    return state.hexdigest()
