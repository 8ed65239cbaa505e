"""`evenflame.onnx.export`."""

from __future__ import annotations

import contextlib
import enum
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from evenflame._compiler.export.dims import Dim
from evenflame._compiler.export.export import export as freeze
from evenflame._compiler.export.program import ExportedProgram
from evenflame._core.files import write_atomically
from evenflame._core.pytree import flatten, rebuild
from evenflame._core.tensor import Tensor, uninitialised
from evenflame.nn.modules.module import Module
from evenflame.onnx._export.dynamic import DynamicWalk
from evenflame.onnx._export.model import DEFAULT_OPSET
from evenflame.onnx._export.writer import Writer
from evenflame.onnx._known import as_eager_code
from evenflame.onnx._model import load
from evenflame.onnx._schemas import NEWEST_OPSET

_OLDEST_OPSET = 11
_MOST_BYTES_INSIDE = (1 << 31) - (1 << 26)
_LEAST_BYTES_OUTSIDE = 1024


class TrainingMode(enum.Enum):
    """The mode that a module is exported in."""

    __module__ = "evenflame.onnx"

    EVAL, PRESERVE, TRAINING = range(3)


class ONNXProgram:
    """What `export` returns. Calling it runs the ONNX model, and gives a list of its outputs."""

    __module__ = "evenflame.onnx"

    def __init__(self, model_proto: onnx.ModelProto) -> None:
        self.model_proto = model_proto

    def __call__(self, *args: Any, **kwargs: Any) -> list[Tensor]:
        tensors: list[Tensor] = []
        flatten((args, kwargs), tensors)
        results = load(self.model_proto)(*tensors)
        return list(results) if isinstance(results, tuple) else [results]

    def save(self, destination: Any, *, external_data: bool | None = None) -> None:
        """Write to a path or a binary file. By default, weights go beside it in `NAME.data` only if they must."""
        model = self.model_proto
        if external_data is None:
            external_data = sum(len(x.raw_data) for x in model.graph.initializer) > _MOST_BYTES_INSIDE
        if not isinstance(destination, str | os.PathLike):
            if external_data:
                raise ValueError("a model with external data must be saved to a path.")
            destination.write(model.SerializeToString())
            return
        if external_data:
            model, weights = _without_weights(model, location := Path(destination).name + ".data")
            write_atomically(Path(destination).with_name(location), weights)
        write_atomically(destination, [model.SerializeToString()])


def _without_weights(whole: onnx.ModelProto, location: str) -> tuple[onnx.ModelProto, list[bytes]]:
    model, pieces, offset = onnx.ModelProto(), [], 0
    model.CopyFrom(whole)
    for tensor in model.graph.initializer:
        if len(data := tensor.raw_data) >= _LEAST_BYTES_OUTSIDE:
            onnx.external_data_helper.set_external_data(tensor, location, offset, len(data))
            tensor.ClearField("raw_data")
            pieces += [data, bytes(-len(data) % 64)]
            offset += len(data) + len(pieces[-1])
    return model, pieces


def export(
    model: Any,
    args: Any = (),
    f: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    verbose: bool | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamo: bool = True,
    external_data: bool | None = None,
    dynamic_shapes: Any = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    export_params: bool = True,
    keep_initializers_as_inputs: bool | None = False,
    training: TrainingMode = TrainingMode.EVAL,
    do_constant_folding: bool = True,
    optimize: bool = True,
) -> ONNXProgram:
    """Write a module, function or exported program as ONNX, to the path or binary file `f` if there is one.

    The arguments are PyTorch's. There is one exporter, but without `dynamo` a dict at the end of `args` holds
    keywords. With `keep_initializers_as_inputs`, every parameter and buffer is also an input under its own name, and
    none is folded.

    Args:
        args: the example's arguments.
        input_names: what the file calls its inputs, as `output_names` does its outputs.
        opset_version: the version of ONNX's operators to write.
        dynamic_shapes: as for `export.export`. `dynamic_axes` says the same by the inputs' names.
        external_data: put the weights in a file beside the model. By default, only if they are too large.

    Example:
        >>> model, x = nn.Sequential(nn.Linear(8, 16), nn.ReLU()).eval(), ef.randn(4, 8)
        >>> program = ef.onnx.export(model, (x,), "model.onnx", input_names=["x"], dynamic_axes={"x": [0]})
        >>> program(ef.randn(9, 8))[0].shape
        torch.Size([9, 16])
    """
    opset, newest = (
        DEFAULT_OPSET if opset_version is None else opset_version,
        min(NEWEST_OPSET, onnx.defs.onnx_opset_version()),
    )
    if not _OLDEST_OPSET <= opset <= newest:
        raise ValueError(f"onnx.export: opset_version must be from {_OLDEST_OPSET} to {newest}, but got {opset}.")
    args, examples = tuple(args) if isinstance(args, tuple | list) else (args,), list[Tensor]()
    if not dynamo and kwargs is None and args and isinstance(args[-1], dict):
        args, kwargs = args[:-1], args[-1]
    structure = flatten((args, dict(kwargs or {})), examples)
    axes = {
        name: dict(x) if isinstance(x, Mapping) else {at: f"{name}_{at}" for at in x}
        for name, x in (dynamic_axes or {}).items()
    }
    labels: dict[str, str] = {}
    with as_eager_code(), _in_mode(model, training):
        if isinstance(model, ExportedProgram):
            program = model
        elif axes and dynamic_shapes is None:
            program, labels = _with_axes(model, structure, examples, input_names or (), axes)
        else:
            program = freeze(model, args, kwargs, dynamic_shapes=dynamic_shapes)
        inputs = _named(input_names, [slot.name for slot in program._signature.slots], "input")
        weights = [x.name for x in (*program._constants, *program._state) if x.name]
        listed = weights if keep_initializers_as_inputs or not export_params else []
        walk = DynamicWalk(program, Writer(opset, folds=do_constant_folding and optimize and not listed), inputs)
        outputs = _named(output_names, [f"output_{at}" for at in range(len(walk.graph.outputs))], "output")
        _check_names(inputs, outputs, weights, axes)
        walk.check_other_graphs(
            examples or [uninitialised(slot.type_at(program._example)).zero_() for slot in program._signature.slots]
        )
        shapes = [
            [axes.get(name, {}).get(at, size) for at, size in enumerate(walk.shape_of(x, name, labels))]
            for name, x in zip(
                (*inputs, *outputs), (*walk.graph.inputs[: len(inputs)], *walk.graph.outputs), strict=True
            )
        ]
        declared = dict(zip(outputs, shapes[len(inputs) :], strict=True))
        result = ONNXProgram(
            walk.model(shapes[: len(inputs)], declared, listed=listed, omitted=() if export_params else weights)
        )
    if verbose:
        print(onnx.printer.to_text(onnx.GraphProto(node=result.model_proto.graph.node)))
    if f is not None:
        result.save(f, external_data=external_data if isinstance(f, str | os.PathLike) else False)
    return result


@contextlib.contextmanager
def _in_mode(model: Any, mode: TrainingMode) -> Iterator[None]:
    modules = (
        list(model.modules()) if isinstance(model, Module) and TrainingMode(mode) is not TrainingMode.PRESERVE else []
    )
    before = [module.training for module in modules]
    if modules:
        model.train(TrainingMode(mode) is TrainingMode.TRAINING)
    try:
        yield
    finally:
        for module, was_training in zip(modules, before, strict=True):
            module.training = was_training


def _named(given: Sequence[str] | None, defaults: Sequence[str], kind: str) -> list[str]:
    given = given or ()
    if isinstance(given, str) or len(given) > len(defaults):
        raise ValueError(f"onnx.export: the model has {len(defaults)} {kind}s, but {kind}_names is {given!r}.")
    return [*given, *defaults[len(given) :]]


def _check_names(
    inputs: Sequence[str], outputs: Sequence[str], weights: Sequence[str], axes: Mapping[str, Any]
) -> None:
    names = [*inputs, *outputs, *weights]
    if repeated := [name for name in (*inputs, *outputs) if not name or names.count(name) > 1]:
        raise ValueError(f"onnx.export: each input and output needs a name of its own, which {repeated[0]!r} is not.")
    if unknown := [name for name in axes if name not in (*inputs, *outputs)]:
        raise ValueError(
            f"onnx.export: dynamic_axes names {unknown}, but the inputs and outputs are {[*inputs, *outputs]}."
        )


def _with_axes(
    model: Any,
    structure: Any,
    examples: Sequence[Tensor],
    input_names: Sequence[str],
    axes: Mapping[str, Mapping[int, str]],
) -> tuple[ExportedProgram, dict[str, str]]:
    """Freeze with a `Dim` for each label. One label on sizes that differ in the example stands for several."""
    args, kwargs = rebuild(structure, iter(examples))
    names = _named(input_names, [slot.name for slot in freeze(model, args, kwargs)._signature.slots], "input")
    dims: dict[tuple[str, int], Dim] = {}
    declared = [
        {at: dims.setdefault((label, x.size(at)), Dim(f"dim{len(dims)}")) for at, label in axes.get(name, {}).items()}
        for name, x in zip(names, examples, strict=True)
    ]
    labels = {dim.name: label for (label, _), dim in dims.items()}
    args_shapes, kwargs_shapes = _mirrored(structure, iter(declared)).values()
    shapes = [*(args_shapes or {}).values(), *(kwargs_shapes or {}).values()]
    return freeze(model, args, kwargs, dynamic_shapes=shapes), labels


def _mirrored(structure: Any, declared: Iterator[Any]) -> Any:
    if structure.is_leaf():
        return next(declared)
    children = [_mirrored(child, declared) for child in structure.children_specs]
    return dict(zip(structure.keys, children, strict=True)) if children else None
