"""A form is a function of a `Draw` that returns `node(...)`.

Positional arguments of `node` are the first inputs. A keyword becomes an attribute or a constant input, whichever the
operator set has under that name, and is dropped if it has neither, or is None.
"""

import random
from typing import NamedTuple

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

FORMS = {}
OLDEST_OPSET, NEWEST_OPSET = 7, 25
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-9, 30.0, -30.0, 100.0, -100.0, np.inf, -np.inf, np.nan]


class Node(NamedTuple):
    inputs: tuple
    named: dict
    outputs: int | list[bool]


def node(*inputs, outputs=1, **named):
    """`outputs` is their number, or says for each whether it is used."""
    return Node(inputs, {name: value for name, value in named.items() if value is not None}, outputs)


def form(*ops):
    def register(function):
        FORMS.update(dict.fromkeys(" ".join(ops).split(), function))
        return function

    return register


class Draw:
    def __init__(self, op, opset, seed):
        self.op, self.opset = op.rpartition(".")[2], opset
        self.schema = defs.get_schema(op, opset) if defs.has(op, opset) else None
        self.random = random.Random(f"{op} {opset} {seed}")
        self.rng = np.random.default_rng(self.random.getrandbits(32))

    def pick(self, *options):
        return self.random.choice(options)

    def maybe(self, *options):
        """One of them, or None for the operator's default."""
        return self.pick(None, *options)

    def flag(self):
        return self.maybe(0, 1, 1)

    def int(self, low, high):
        return self.random.randint(low, high)

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def shape(self, least=1, most=4):
        return self.ints(self.int(least, most), 1, 5)

    def axis(self, rank):
        """Counted from the end too, where the operator set allows that."""
        return self.int(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank):
        chosen = self.random.sample(range(rank), self.int(1, rank))
        return [axis - self.pick(0, rank) if self.opset >= 11 else axis for axis in chosen]

    def dtype(self, *wanted):
        """One that the first input may have."""
        allowed = self.schema.inputs[0].types
        names = {"float32": "float", "float64": "double"}
        candidates = wanted or ("float32", "float32", "float32", "int64", "int32", "uint8", "bool")
        return self.pick(*(name for name in candidates if f"tensor({names.get(name, name)})" in allowed))

    def floats(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def uniform(self, low, high, *shape):
        return np.asarray(self.rng.uniform(low, high, shape), np.float32)

    def integers(self, low, high, *shape, dtype="int64"):
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def bytes(self, dtype, *shape):
        """Weights of 7 bits, on which no CPU's instructions saturate."""
        return self.integers(*((0, 255) if dtype == "uint8" else (-64, 63)), *shape, dtype=dtype)

    def tensor(self, shape, dtype=None):
        dtype = dtype or self.dtype()
        if dtype.startswith("float"):
            return (2 * self.floats(*shape)).astype(dtype)
        return self.integers(0 if dtype in ("uint8", "bool") else -5, 1 if dtype == "bool" else 5, *shape, dtype=dtype)

    def broadcast(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.pick(size, size, 1) for size in shape[self.int(0, len(shape)) :]]


def versions_of(op):
    """The operator sets in which it changed."""
    if not defs.has(op, NEWEST_OPSET):
        return [21 if "." in op else 9]
    opsets = range(OLDEST_OPSET, NEWEST_OPSET + 1)
    schemas = {opset: defs.get_schema(op, opset) for opset in opsets if defs.has(op, opset)}
    return sorted({max(x.since_version, OLDEST_OPSET) for x in schemas.values() if not x.deprecated})


def drawn(op, opset, seed):
    """A model and its feed. Only the first input is fed, so the others are constants, as weights are."""
    draw = Draw(op, opset, seed)
    given, named, outputs = FORMS[op](draw)
    inputs, attributes = dict(enumerate(given)), named
    if schema := draw.schema:
        attributes = {name: x for name, x in named.items() if name in schema.attributes}
        attributes = {
            name: x.tolist() if isinstance(x, np.ndarray | np.generic) else x for name, x in attributes.items()
        }
        inputs |= {at: named[formal.name] for at, formal in enumerate(schema.inputs) if formal.name in named}
    inputs = {at: x if isinstance(x, onnx.TensorProto) else np.asarray(x) for at, x in inputs.items() if x is not None}
    names = [f"x{at}" if at in inputs else "" for at in range(max(inputs) + 1)]
    used = [True] * outputs if isinstance(outputs, int) else outputs
    results = [f"y{at}" if is_used else "" for at, is_used in enumerate(used)]
    fed = min(at for at, x in inputs.items() if isinstance(x, np.ndarray))
    feed = {f"x{fed}": inputs.pop(fed)}
    graph = helper.make_graph(
        [helper.make_node(draw.op, names, results, domain=op.rpartition(".")[0], **attributes)],
        op,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feed.items()],
        [onnx.ValueInfoProto(name=name) for name in results if name],
    )
    for at, x in inputs.items():
        graph.initializer.append(numpy_helper.from_array(x) if isinstance(x, np.ndarray) else x)
        graph.initializer[-1].name = f"x{at}"
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed
