"""The options of sessions and of runs. One that would change the results, or cannot be honoured, raises."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from evenflame._codegen.runtime import MAX_THREADS
from evenflame.onnx._runtime import errors
from evenflame.onnx._runtime.values import OrtValue


class GraphOptimizationLevel(enum.IntEnum):
    """Every level gives the same bits here, since no rewrite changes a rounding."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Whether independent nodes may run at once. Here they never do: threads share each kernel."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """How to order independent nodes, which no result depends on."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


# These tune ONNX Runtime's own allocators, threads and passes, so no value of theirs can matter to a result.
_TUNING_ENTRIES = (
    *("session.intra_op.allow_spinning", "session.inter_op.allow_spinning", "session.force_spinning_stop"),
    *("session.intra_op.spin_duration_us", "session.inter_op.spin_duration_us", "session.dynamic_block_base"),
    *("session.disable_prepacking", "session.use_env_allocators", "session.use_device_allocator_for_initializers"),
    *("session.disable_aot_function_inlining", "session.qdq_matmulnbits_accuracy_level", "session.x64quantprecision"),
    *("optimization.disable_specified_optimizers", "memory.enable_memory_arena_shrinkage"),
    "disable_synchronize_execution_providers",
)


def _check_entry(key: str, value: str) -> None:
    """Any switch may be turned off, since that is how it starts."""
    if key not in _TUNING_ENTRIES and value != "0" and (key, value) != ("session.load_model_format", "ONNX"):
        raise errors.NotImplemented(f"evenflame cannot honour the configuration entry {key}={value!r}.")


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no configuration entry {key!r}.")
    return entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions:
    """How to build an `InferenceSession`.

    `intra_op_num_threads` is the number of threads for the session's runs, or 0 for `get_num_threads()`. The options
    of memory, logging, ordering and optimization are kept, and change no result. `enable_profiling` and
    `optimized_model_filepath` raise when the session is made.
    """

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, repr=False)
    _initializers: dict[str, OrtValue] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Set an entry that only tunes speed or memory. Any other raises."""
        _check_entry(key, value)
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """Return what `add_session_config_entry` was given."""
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fix a symbolic dimension of the inputs and outputs."""
        self._sizes[name] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Replace one of the model's initializers, by a copy of `value` as it is when the session is made."""
        self._initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """Replace several, whose external data then need not exist."""
        self._initializers.update(zip(names, values, strict=True))

    def register_custom_ops_library(self, path: str) -> NoReturn:
        """Raise: such a library is built against ONNX Runtime's C interface."""
        raise errors.NotImplemented(f"evenflame cannot load ONNX Runtime's custom operators, as in {path}.")

    def _check(self) -> None:
        if self.enable_profiling:
            raise errors.NotImplemented("enable_profiling is not built. Use `evenflame bench MODEL --profile`.")
        if self.optimized_model_filepath:
            raise errors.NotImplemented("optimized_model_filepath is not built: our compiled form is not ONNX.")
        if self.intra_op_num_threads > MAX_THREADS:
            raise errors.InvalidArgument(f"intra_op_num_threads is {self.intra_op_num_threads}, over {MAX_THREADS}.")


@dataclass(slots=True, eq=False)
class RunOptions:
    """Options of one run. Setting `terminate`, from any thread, fails the run before its next stage or iteration."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Set an entry that only tunes speed or memory. Any other raises."""
        _check_entry(key, value)
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """Return what `add_run_config_entry` was given."""
        return _entry(self._entries, key)
