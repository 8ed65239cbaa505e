"""PyTorch's API on CPUs, with the same bits everywhere."""

import importlib as _importlib
import pkgutil as _pkgutil
import typing as _typing
from math import e, inf, nan, pi
from types import ModuleType as _ModuleType

from evenflame._codegen.symbolic import SymFloat, SymInt, sym_float, sym_int, sym_max, sym_min, sym_sqrt
from evenflame._codegen.threads import get_num_threads, set_num_threads
from evenflame._core.devices import (
    _mkldnn,
    channels_last,
    channels_last_3d,
    contiguous_format,
    device,
    get_default_device,
    layout,
    memory_format,
    preserve_format,
    set_default_device,
    sparse_bsc,
    sparse_bsr,
    sparse_coo,
    sparse_csc,
    sparse_csr,
    strided,
)
from evenflame._core.dtypes import (
    bfloat16,
    bool,
    can_cast,
    complex64,
    complex128,
    dtype,
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    set_default_dtype,
    uint8,
    uint16,
    uint32,
    uint64,
)
from evenflame._core.generator import Generator, default_generator
from evenflame._core.grad_mode import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from evenflame._core.limits import finfo, iinfo
from evenflame._core.tensor import Tensor
from evenflame._core.types import Size
from evenflame._functions import *
from evenflame._ops.untyped_storage import UntypedStorage
from evenflame._version import __version__, numerics_version
from evenflame.random import get_rng_state, initial_seed, manual_seed, seed, set_rng_state

half, float, double = float16, float32, float64
short, int, long = int16, int32, int64
cfloat, cdouble = complex64, complex128
newaxis = None

# Names that live in higher layers, which load on first use so that importing stays quick.
_DEFINED_IN = {
    "GradScaler": "amp",
    "autocast": "amp",
    "compile": "compiler",
    "load": "serialization",
    "save": "serialization",
    "vmap": "func",
}

if _typing.TYPE_CHECKING:  # Checkers cannot follow `__getattr__` or a computed list, and do follow imports.
    from evenflame import (
        accelerator,
        amp,
        autograd,
        backends,
        compiler,
        cpu,
        cuda,
        distributed,
        distributions,
        export,
        fft,
        func,
        futures,
        fx,
        hub,
        linalg,
        masked,
        mps,
        multiprocessing,
        nn,
        onnx,
        optim,
        overrides,
        profiler,
        quantization,
        quasirandom,
        random,
        return_types,
        serialization,
        signal,
        sparse,
        special,
        testing,
        utils,
        xpu,
    )
    from evenflame.amp import GradScaler, autocast
    from evenflame.compiler import compile
    from evenflame.func import vmap
    from evenflame.serialization import load, save
else:
    __all__ = [name for name, x in globals().items() if name[0] != "_" and not isinstance(x, _ModuleType)]
    __all__ += _DEFINED_IN


def __getattr__(name: str) -> _typing.Any:
    if name in _DEFINED_IN:
        return getattr(_importlib.import_module(f"{__name__}.{_DEFINED_IN[name]}"), name)
    if name in _subpackages():
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"evenflame has no {name!r}. If PyTorch has, it is not built yet.")


def __dir__() -> list[str]:
    return sorted({*globals(), *_DEFINED_IN, *_subpackages()})


def _subpackages() -> list[str]:
    # Importing `__main__`, as a tool that reads every attribute would, runs the command.
    return [x.name for x in _pkgutil.iter_modules(__spec__.submodule_search_locations) if x.name != "__main__"]
