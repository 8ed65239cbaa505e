"""An ONNX model as a module."""

from __future__ import annotations

import gc
import weakref
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import evenflame as ef
from evenflame._backends import onnx_runtime
from evenflame._backends.choice import backend_for
from evenflame._backends.interface import check_allowed
from evenflame._compiler.runtime.watching import watching
from evenflame._core.dtypes import BY_NAME
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import modes
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU
from evenflame._ops.interop import can_share
from evenflame.nn.modules.module import Module
from evenflame.onnx._fallback import Fallback
from evenflame.onnx._graph import Graph, ValueInfo
from evenflame.onnx._known import as_eager_code
from evenflame.onnx._program import Engines, Program, RunSettings
from evenflame.onnx._reader import read_model

_MOST_PROGRAMS = 8
_LEAST_BYTES_FREED_AT_ONCE = 1 << 23
_SHARED_DTYPES = frozenset(map(np.dtype, ("float32", "float16", "int64", "int32", "uint8", "bool")))
"""The usual ones. NumPy takes longer to name a dtype than a small model takes to run."""


class UnsupportedOperatorError(NotImplementedError):
    """A model uses operators that evenflame lacks. `operators` counts the nodes of each."""

    __module__ = "evenflame.onnx"

    def __init__(self, operators: Mapping[str, int]) -> None:
        super().__init__(dict(operators))
        self.operators = dict(operators)

    @property
    def problem(self) -> str:
        """The message, without the advice."""
        listed = ", ".join(f"{name} ({count})" for name, count in self.operators.items())
        text = f"the model uses operators that evenflame lacks: {listed}."
        if any(name.startswith("com.microsoft.nchwc.") for name in self.operators):
            text += (
                " ONNX Runtime has reordered its weights for one CPU's vectors, whose width the file does not record."
                " Save it with ORT_ENABLE_EXTENDED."
            )
        return text

    def __str__(self) -> str:
        return f'{self.problem} To run them on ONNX Runtime, load the model with fallback="onnxruntime".'


def unsupported_in(graph: Graph) -> dict[str, int]:
    return dict(sorted(Counter(node.refusal for node in graph.all_nodes() if node.refusal).items()))


class Model(Module):
    """What `load` returns. Call it with tensors or NumPy arrays, by position or by name.

    It returns one tensor, or a tuple in the order of `outputs`.
    """

    __module__ = "evenflame.onnx"
    _runs_a_graph = True

    def __init__(self, graph: Graph, engines: Engines) -> None:
        super().__init__()
        self.training = False
        self.inputs = tuple(x for x in graph.inputs if x.name not in graph.constants)
        """What a call must give."""
        self.defaults = tuple(x for x in graph.inputs if x.name in graph.constants)
        """The initializers that a call may override. By position, they follow `inputs`."""
        self.outputs = tuple(graph.outputs)
        self._graph, self._engines = graph, engines
        self._declared = {x.name: x for x in (*self.inputs, *self.defaults)}
        self._programs: dict[frozenset[str], Program] = {}
        if _bytes_of_weights(graph) >= _LEAST_BYTES_FREED_AT_ONCE:
            weakref.finalize(self, _free, self._programs).atexit = False

    def forward(self, /, *inputs: Any, **named: Any) -> Any:
        given = self._bind(inputs, named)
        # Autograd, another graph's capture and other kinds of tensor must each see the operators one by one.
        is_watched = modes.stack is not EMPTY or CPU.delegate is not None
        if is_watched or any(map(_needs_operators, given.values())):
            results = self._run(given, RunSettings(compiles=False))
        else:
            results = self._run(given, RunSettings(compiles=None if watching.executables is None else True))
        return results[0] if len(results) == 1 else results

    def _run(self, given: dict[str, Any], settings: RunSettings) -> tuple[Any, ...]:
        if modes.stack.needs_eager_calls:
            settings = settings._replace(compiles=False)
        results = self._program(given).run(given, settings)
        taken = {id(x._storage) for x in given.values() if isinstance(x, Tensor)}
        return tuple(_of_its_own(x, taken) for x in results)

    def _program(self, given: Collection[str]) -> Program:
        overridden = frozenset(name for name in given if name in self._graph.constants)
        if (program := self._programs.get(overridden)) is None:
            if len(self._programs) >= _MOST_PROGRAMS:
                self._programs.clear()
            constants = {name: x for name, x in self._graph.constants.items() if name not in overridden}
            program = self._programs[overridden] = Program(self._graph, constants, self._engines)
        return program

    def _bind(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        declared = self._declared
        if len(inputs) > len(declared):
            raise TypeError(f"the model takes at most {len(declared)} inputs, but got {len(inputs)}.")
        given = dict(zip(declared, inputs, strict=False))
        for name in named:
            if name in given:
                raise TypeError(f"the input {name!r} is given both by position and by name.")
            if name not in declared:
                raise TypeError(f"the model has no input {name!r}. Its inputs are {[x.name for x in self.inputs]}.")
        given.update(named)
        if missing := [x.name for x in self.inputs if x.name not in given]:
            raise TypeError(f"the model's inputs {missing} are missing.")
        return {name: _checked(declared[name], x) for name, x in given.items()}

    def _apply(self, fn: Any, recurse: bool = True) -> Model:
        probe = ef.empty(0, dtype=ef.float32)
        if fn(probe)._type is not probe._type:
            raise NotImplementedError("an ONNX model keeps the dtypes that its file gives, and stays on the CPU.")
        return self

    def _weights_outside_state(self) -> list[Any]:
        """For `digest`."""
        return list(_weights_of(self._graph))

    def __deepcopy__(self, memo: dict[int, Any]) -> Model:
        return Model(self._graph, self._engines)  # Neither ever changes.

    def __reduce__(self) -> Any:
        raise TypeError("an ONNX model cannot be pickled. Pass its file, and load that.")

    def extra_repr(self) -> str:
        return "\n".join([*(f"input {x}" for x in self.inputs), *(f"output {x}" for x in self.outputs)])


def _bytes_of_weights(graph: Graph) -> int:
    own = sum(x._type.extent for x in graph.constants.values() if isinstance(x, Tensor))
    return own + sum(_bytes_of_weights(inner) for node in graph.nodes for inner in node.subgraphs.values())


def _free(programs: dict[Any, Program]) -> None:
    """Plans are full of cycles, and Python's collector counts objects and not bytes. It would keep many dead models."""
    if programs and gc.isenabled():
        programs.clear()
        gc.collect()


def _weights_of(graph: Graph) -> Iterator[Any]:
    yield {name: x if isinstance(x, Tensor) else x.SerializeToString() for name, x in graph.constants.items()}
    for node in graph.nodes:
        if held := {name: x for name, x in node.attributes.items() if isinstance(x, Tensor)}:
            yield held
        for name in sorted(node.subgraphs):
            yield from _weights_of(node.subgraphs[name])


def _needs_operators(x: Any) -> bool:
    if isinstance(x, list):
        return any(map(_needs_operators, x))
    return isinstance(x, Tensor) and ((x.requires_grad and modes.grad) or x._type.place is not CPU)


def _as_value(x: Any) -> Any:
    if type(x) is np.ndarray and x.dtype in _SHARED_DTYPES and can_share(x):
        return ef.from_numpy(x)
    if isinstance(x, (list, tuple)):
        return [_as_value(item) for item in x]
    if isinstance(x, (np.ndarray, np.generic)) and x.dtype.name in BY_NAME:
        return ef.as_tensor(np.asarray(x))
    return x


def _checked(declared: ValueInfo, given: Any) -> Any:
    x = _as_value(given)
    if declared.dtype is None:
        return x
    if not isinstance(x, Tensor):
        kind = f"an array of {given.dtype}" if isinstance(given, np.ndarray) else type(given).__name__
        raise TypeError(f"the input {declared} must be a tensor or a NumPy array of that type, but got {kind}.")
    if x.dtype is not declared.dtype:
        raise TypeError(f"the input {declared} was given {x._type}. Convert it to {declared.dtype._name}.")
    if (shape := declared.shape) is not None and (
        len(shape) != x.ndim or any(type(size) is int and size != got for size, got in zip(shape, x.shape, strict=True))
    ):
        raise ValueError(f"the input {declared} was given shape {list(x.shape)}.")
    return x


def _of_its_own(x: Any, taken: set[int]) -> Any:
    """A result that the caller may overwrite without changing the model, an input or another result."""
    if isinstance(x, list):
        return [_of_its_own(item, taken) for item in x]
    if not isinstance(x, Tensor):
        return x
    if x._storage.read_only or id(x._storage) in taken or not x.is_contiguous():
        return x.clone(memory_format=ef.contiguous_format)
    taken.add(id(x._storage))
    return x


def load(f: Any, *, backend: Any = None, fallback: str | None = None) -> Model:
    """Read an ONNX model from a path, a binary file, bytes or a ModelProto.

    `backend` is offered the nodes that it supports. `fallback="onnxruntime"` runs the operators that evenflame lacks.

    Example:
        >>> model, x = nn.Sequential(nn.Linear(8, 16), nn.ReLU()).eval(), ef.randn(4, 8)
        >>> program = ef.onnx.export(model, (x,), "model.onnx")
        >>> ef.equal(ef.onnx.load("model.onnx")(x), model(x))
        True
    """
    if fallback not in (None, "onnxruntime"):
        raise ValueError(f"load: fallback must be None or 'onnxruntime', but got {fallback!r}.")
    if fallback:
        onnx_runtime.library()
        check_allowed(fallback)
    chosen = None if backend is None else backend_for(backend)
    with as_eager_code():
        graph, header = read_model(f)
    if (unsupported := unsupported_in(graph)) and not fallback:
        raise UnsupportedOperatorError(unsupported)
    return Model(graph, Engines(chosen, Fallback(header.opsets) if unsupported else None))
