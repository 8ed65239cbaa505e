"""The parts that neural networks are built from."""

import typing as _typing

from evenflame.nn import attention, functional, grad, init, modules, parallel, parameter, utils
from evenflame.nn.modules import *
from evenflame.nn.parallel import DataParallel
from evenflame.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter

if not _typing.TYPE_CHECKING:  # Checkers cannot follow a computed list, and do follow the imports.
    __all__ = [
        *modules.__all__,
        *("Buffer", "DataParallel", "Parameter", "UninitializedBuffer", "UninitializedParameter"),
        *("attention", "functional", "grad", "init", "modules", "parallel", "parameter", "utils"),
    ]
