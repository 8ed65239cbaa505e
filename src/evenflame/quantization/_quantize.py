"""`evenflame.quantization.quantize`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from evenflame._compiler.export.export import export_rewritten
from evenflame._compiler.export.freezing import restoring
from evenflame._compiler.export.templates import DynamicShapeError
from evenflame._compiler.jit.compiled import OptimizedModule
from evenflame._compiler.tracing.capture import capture
from evenflame._core.devices import contiguous_format
from evenflame._core.interpreters import LazyTracer
from evenflame._core.modes import bypassing
from evenflame._core.pytree import flatten, rebuild
from evenflame._core.tensor import Tensor
from evenflame.nn.modules.module import Module
from evenflame.quantization._calibration import Calibration
from evenflame.quantization._conversion import Converter
from evenflame.quantization._layers import Finder, is_within
from evenflame.quantization._model import QuantizedModel
from evenflame.quantization._samples import Call, calls_of, guessed_shapes


def quantize(
    model: Callable[..., Any], samples: Iterable[Any], *, dynamic_shapes: Any = None, skip: Collection[str] = ()
) -> QuantizedModel:
    """Return a copy of a module, function or ONNX model for inference, with int8 convolutions and linears.

    Each of `samples` is one call's input: a tensor, a tuple of arguments or a dict of keyword arguments. The layers
    or weights that `skip` names stay as they are. `dynamic_shapes` is as for `export`. By default the batch may
    vary, and so may each size that differs between samples or that an ONNX model leaves open.

    Example:
        >>> model, x = nn.Sequential(nn.Linear(8, 16), nn.ReLU()).eval(), ef.randn(4, 8)
        >>> quantized = ef.quantization.quantize(model, [x, ef.randn(4, 8)])
        >>> ef.allclose(quantized(x), model(x), atol=0.1)
        True
    """
    model = model._orig_mod if isinstance(model, OptimizedModule) else model
    if not callable(model):
        raise TypeError(f"quantize: expected a module or a function, but got {type(model).__name__}.")
    calls, named = calls_of(samples), _stored_tensors(model)
    if isinstance(skip, str) or not all(any(is_within(name, x) for name in named) for x in skip):
        raise ValueError(f"quantize: skip must list names of the model's layers or weights, but got {skip!r}.")
    if _is_onnx(model):
        calls = [_by_name(model, call) for call in calls]
    shapes = [dynamic_shapes] if dynamic_shapes is not None else _guesses(model, calls)
    finder, calibration = Finder(named, skip), Calibration()
    with restoring(model), bypassing(LazyTracer, grad=False):
        if isinstance(model, Module):
            model.eval()
        for call in calls:
            _observe(model, call, finder, calibration)
        if not (encodings := calibration.encodings()):
            raise ValueError("quantize: the model has no floating-point convolution or linear to quantize.")
        converter = Converter(finder, encodings)
        for declared in shapes[:-1]:
            with contextlib.suppress(DynamicShapeError):
                return QuantizedModel(export_rewritten(model, *calls[0], declared, converter))
        return QuantizedModel(export_rewritten(model, *calls[0], shapes[-1], converter))


def _observe(model: Callable[..., Any], call: Call, finder: Finder, calibration: Calibration) -> None:
    tensors: list[Tensor] = []
    structure = flatten(tuple(call), tensors)

    def flat_call(*given: Tensor) -> list[Tensor]:
        (args, kwargs), outputs = rebuild(structure, iter(given)), list[Tensor]()
        flatten(model(*args, **kwargs), outputs)
        return outputs

    tensors = [x.detach().clone(memory_format=contiguous_format) for x in tensors]
    with restoring(model):
        graph, state, _ = capture(flat_call, tensors, constant_names=_stored_tensors(model))
    if graph.draws:
        raise NotImplementedError("quantize: the model draws random numbers, even in evaluation mode.")
    calibration.observe(graph, finder.layers(graph), [*tensors, *state])


def _is_onnx(model: Any) -> bool:
    # By name, since the onnx package is optional.
    return type(model).__module__ == "evenflame.onnx"


def _stored_tensors(model: Any) -> Mapping[str, Tensor]:
    if _is_onnx(model):
        return {name: x for name, x in model._graph.constants.items() if isinstance(x, Tensor)}
    owner = getattr(model, "__self__", model)
    return dict(owner.named_parameters()) | dict(owner.named_buffers()) if isinstance(owner, Module) else {}


def _by_name(model: Any, call: Call) -> Call:
    """In the file's order, so that the result too takes its inputs by position or by name."""
    given = model._bind(*call)
    return Call((), {x.name: given[x.name] for x in (*model.inputs, *model.defaults) if x.name in given})


def _guesses(model: Any, calls: Sequence[Call]) -> list[Any]:
    """The most that might vary, and then the least."""
    count = len(calls[0].args) + len(calls[0].kwargs)
    opened: list[list[int]] = [[0]] * count
    if _is_onnx(model):
        shapes = (model._declared[name].shape or (None,) for name in calls[0].kwargs)
        opened = [[at for at, size in enumerate(shape) if not isinstance(size, int)] for shape in shapes]
    return [guessed_shapes(calls, opened), guessed_shapes(calls, [[]] * count)]
