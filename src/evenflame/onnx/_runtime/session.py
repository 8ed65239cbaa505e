"""`InferenceSession`."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evenflame._codegen.threads import threads_for_this_thread
from evenflame._core.tensor import Tensor
from evenflame.onnx._graph import ModelMetadata, ValueInfo
from evenflame.onnx._known import as_eager_code
from evenflame.onnx._model import Model, UnsupportedOperatorError, unsupported_in
from evenflame.onnx._program import Engines, RunSettings
from evenflame.onnx._reader import UnparsableModel, read_model
from evenflame.onnx._runtime import errors
from evenflame.onnx._runtime.options import RunOptions, SessionOptions
from evenflame.onnx._runtime.values import IOBinding, OrtValue

CPU_PROVIDER = "CPUExecutionProvider"

_FIRST_IR_VERSION_WITH_DEFAULTS = 4  # Before it, every initializer had to be listed as an input.
_ARENA_OPTIONS = {"arena_extend_strategy", "use_arena", "enable_cpu_mem_arena"}

Provider = str | tuple[str, Mapping[str, Any]]


@dataclass(frozen=True)
class NodeArg:
    """An input or output as the file declares it. A size is a number, a symbol, or None where it is open."""

    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession:
    """An ONNX model behind ONNX Runtime's interface. NumPy arrays go in and come out, from any number of threads.

    Args:
        path_or_bytes: the model's file, or its bytes.
        sess_options: see `SessionOptions`.
        providers: it must name "CPUExecutionProvider", if it names any. Others are skipped with a warning.

    Example:
        >>> program = ef.onnx.export(nn.Linear(8, 2), (ef.ones(4, 8),), "model.onnx")
        >>> session = ef.onnx.InferenceSession("model.onnx")
        >>> (scores,) = session.run(None, {session.get_inputs()[0].name: ef.ones(4, 8).numpy()})
        >>> scores.shape
        (4, 2)
    """

    __module__ = "evenflame.onnx"

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        disabled_optimizers: Sequence[str] | None = None,  # They name ONNX Runtime's passes, of which none runs.
        enable_fallback: bool = True,
        read_config_from_model: bool = False,
    ) -> None:
        self._options = options = SessionOptions() if sess_options is None else sess_options
        options._check()
        if read_config_from_model:
            raise errors.NotImplemented("read_config_from_model is not built.")
        self.set_providers(providers, provider_options)
        self._threads = max(options.intra_op_num_threads, 0)
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        replaced = {name: value.numpy() for name, value in options._initializers.items()}
        try:
            with as_eager_code():
                graph, self._header = read_model(path_or_bytes, replaced)
        except FileNotFoundError as error:
            raise errors.NoSuchFile(str(error)) from error
        except ValueError as error:
            is_unparsable = isinstance(error.__cause__, UnparsableModel)
            raise (errors.InvalidProtobuf if is_unparsable else errors.InvalidGraph)(str(error)) from error
        if unsupported := unsupported_in(graph):
            raise errors.NotImplemented(UnsupportedOperatorError(unsupported).problem)
        for values in (graph.inputs, graph.outputs):
            values[:] = [_with_sizes(value, options._sizes) for value in values]
        self._model = Model(graph, Engines())
        self._positions = {value.name: position for position, value in enumerate(graph.outputs)}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Return the named outputs, or all of them, as new arrays. `input_feed` may also override initializers."""
        if unknown := [name for name in output_names or () if name not in self._positions]:
            raise errors.InvalidArgument(f"the model has no output {unknown[0]!r}, only {list(self._positions)}.")
        try:
            given = self._model._bind((), {name: self._unwrapped(name, x) for name, x in input_feed.items()})
        except (TypeError, ValueError) as error:
            raise errors.InvalidArgument(str(error)) from error
        settings = RunSettings(checkpoint=None if run_options is None else lambda: _stop_if_asked(run_options))
        try:
            with as_eager_code(), threads_for_this_thread(self._threads):
                results = self._model._run(given, settings)
        except NotImplementedError as error:
            raise errors.NotImplemented(_with_notes(error)) from error
        except IndexError as error:
            raise errors.InvalidArgument(_with_notes(error)) from error
        except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
            raise errors.Fail(_with_notes(error)) from error
        return [_as_numpy(results[self._positions[name]]) for name in output_names or self._positions]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run in another thread, which then calls `callback(outputs, user_data, error)`. No error is ""."""

        def run_and_report() -> None:
            try:
                outputs, message = self.run(output_names, input_feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=run_and_report).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, with `OrtValue`s for arrays."""
        return [OrtValue(array) for array in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Run on the bound inputs, and write the bound outputs."""
        if not iobinding._buffers:
            raise errors.InvalidArgument("no output is bound.")
        iobinding._store(self.run(list(iobinding._buffers), iobinding._inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        """Return the inputs that a run must give."""
        return self._described(self._model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._described(self._model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Return the initializers that a run may give too."""
        has_defaults = self._header.ir_version >= _FIRST_IR_VERSION_WITH_DEFAULTS
        return self._described(self._model.defaults) if has_defaults else []

    def get_modelmeta(self) -> ModelMetadata:
        return self._header.metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(
        self, providers: Sequence[Provider] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Check that the CPU is among `providers`."""
        chosen = dict((x, {}) if isinstance(x, str) else x for x in providers or ())
        if provider_options:
            if len(provider_options) != len(chosen):
                raise ValueError("providers and provider_options must have the same length.")
            chosen = dict(zip(chosen, provider_options, strict=True))
        others = [name for name in chosen if name != CPU_PROVIDER]
        if others and CPU_PROVIDER not in chosen:
            raise errors.NotImplemented(f"evenflame has only the {CPU_PROVIDER}, and was asked for {others}.")
        if unknown := sorted(set(chosen.get(CPU_PROVIDER, ())) - _ARENA_OPTIONS):
            raise errors.NotImplemented(f"evenflame cannot honour the provider options {unknown}.")
        if others:
            warnings.warn(f"{others} are not available, so the {CPU_PROVIDER} is used.", stacklevel=3)

    def enable_fallback(self) -> None:
        """Do nothing, since there is no other provider to fall back from."""

    disable_fallback = enable_fallback

    def _described(self, values: Sequence[ValueInfo]) -> list[NodeArg]:
        return [NodeArg(x.name, self._header.types[x.name], list(x.shape or ())) for x in values]

    def _unwrapped(self, name: str, value: Any) -> Any:
        if isinstance(value, OrtValue):
            return value.numpy()
        declared = self._model._declared.get(name)
        if isinstance(value, list) and declared and declared.dtype:
            return np.array(value, declared.dtype._numpy)
        return value.detach() if isinstance(value, Tensor) else value


def _with_sizes(value: ValueInfo, sizes: Mapping[Any, int]) -> ValueInfo:
    return value._replace(shape=value.shape and tuple(sizes.get(size, size) for size in value.shape))


def _stop_if_asked(options: RunOptions) -> None:
    if options.terminate:
        raise RuntimeError("the run was stopped, because its options have terminate set.")


def _with_notes(error: Exception) -> str:
    return " ".join([str(error), *getattr(error, "__notes__", ())])


def _as_numpy(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_numpy(item) for item in value]
    return value.numpy() if isinstance(value, Tensor) else value
