"""Our own primitives, in the files that we wrote: see `_provenance.py`."""

from __future__ import annotations

import json
from typing import Any

from evenflame import Tensor
from evenflame._compiler.export.encoding import decode
from evenflame._core.primitive import Primitive
from evenflame.onnx._known import Known
from evenflame.onnx._operators.registry import translates


@translates("evenflame.Primitive")
def primitive_call(sizes: Known | None, reals: Known | None, *tensors: Tensor, call: str) -> Any:
    """`call` is the primitive and its operands. The numbers in it that vary are the `sizes`, and then the `reals`."""
    numbers = [number for part in (sizes, reals) if part is not None for number in part.numbers]
    primitive, *operands = (
        tensors[x["value"]] if isinstance(x, dict) and "value" in x else decode(x, numbers.__getitem__)
        for x in json.loads(call)
    )
    if not isinstance(primitive, Primitive):
        raise ValueError(f"{primitive!r} is not a primitive.")
    return primitive(*operands)
