"""Apply a plan of styles to a model."""

from __future__ import annotations

import fnmatch
import warnings
from collections.abc import Mapping

from evenflame.distributed.device_mesh import DeviceMesh, _mesh_or_default
from evenflame.distributed.tensor.parallel.loss import loss_parallel
from evenflame.distributed.tensor.parallel.style import ParallelStyle
from evenflame.nn.modules.module import Module

__all__ = ["loss_parallel", "parallelize_module"]


def parallelize_module(
    module: Module,
    device_mesh: DeviceMesh | None = None,
    parallelize_plan: ParallelStyle | Mapping[str, ParallelStyle] | None = None,
    *,
    src_data_rank: int | None = 0,
) -> Module:
    """Apply a style to the module, or several to submodules by dotted path, in which `*` is a wildcard.

    The module changes in place, and has new parameters: make the optimizer afterwards.
    """
    mesh = _mesh_or_default(device_mesh)
    if mesh.ndim != 1:
        raise ValueError(f"parallelize_module needs a mesh of one dimension, such as mesh['tp'], but got {mesh}.")
    plan = {"": parallelize_plan} if isinstance(parallelize_plan, ParallelStyle) else parallelize_plan
    if not isinstance(plan, Mapping) or not all(isinstance(style, ParallelStyle) for style in plan.values()):
        raise TypeError(f"parallelize_plan must be a ParallelStyle or a dict of them, but got {parallelize_plan!r}.")
    for path, style in plan.items():
        matches = [module]
        for pattern in path.split(".") if path else ():
            matches = [child for x in matches for name, child in x.named_children() if fnmatch.fnmatch(name, pattern)]
        if not matches:
            warnings.warn(f"parallelize_module: no submodule matches {path!r}.", stacklevel=2)
        style.src_data_rank = src_data_rank
        for match in matches:
            style._apply(match, mesh)
    return module
