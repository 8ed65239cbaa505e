"""Write the note of which nodes stand for which primitives. `onnx/_provenance.py` explains it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import evenflame as ef
from evenflame._codegen.symbolic import is_symbolic
from evenflame._compiler.export.encoding import encode, literal
from evenflame._compiler.ir.sizes import identity_of, symbols_in
from evenflame.onnx._export.writer import Symbol, Writer


def entry_for(writer: Writer, primitive: Any, operands: Sequence[Any]) -> dict[str, Any]:
    """All but the outputs and the fingerprint. It may write nodes, which must come before those of the call."""
    tensors = [x for x in operands if isinstance(x, Symbol)]
    varying = symbols_in((primitive, *(x for x in operands if is_symbolic(x))))
    sizes, reals = ([x for x in varying if isinstance(x, kind)] for kind in (int, float))
    positions = {identity_of(x): at for at, x in enumerate((*sizes, *reals))}

    def encoded(x: Any) -> Any:
        return encode(x, lambda y: {"number": positions[identity_of(y)]} if is_symbolic(y) else literal(y))

    vectors = [
        writer.vector(part, dtype).name if part else "" for part, dtype in ((sizes, ef.int64), (reals, ef.float64))
    ]
    return {
        "primitive": encoded(primitive),
        "operands": [{"value": tensors.index(x)} if isinstance(x, Symbol) else encoded(x) for x in operands],
        "inputs": [*vectors, *(x.name for x in tensors)],
    }
