"""The older spellings of `compiler`'s names, and hints that a recorder of operators has no use for."""

import functools
from types import SimpleNamespace
from typing import Any

from evenflame.compat._overlay._dynamo.eval_frame import is_dynamo_supported
from evenflame.compat._settings import patched
from evenflame.compiler import (
    OptimizedModule,
    allow_in_graph,
    assume_constant_result,
    disable,
    is_compiling,
    list_backends,
    reset,
)

config = SimpleNamespace(cache_size_limit=8, recompile_limit=8, suppress_errors=False, capture_scalar_outputs=False)
config.patch = functools.partial(patched, vars(config))


def mark_dynamic(*arguments: Any, **keywords: Any) -> None:
    """Do nothing: compiled code finds out for itself what varies."""


mark_static = mark_static_address = maybe_mark_dynamic = graph_break = mark_dynamic
