"""The ways to spread one module. With `use_local_output`, a module returns this rank's piece of its result."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from evenflame._core.pytree import map_tensors
from evenflame._core.tensor import Tensor
from evenflame.distributed.device_mesh import DeviceMesh
from evenflame.distributed.tensor._distribute import distribute_module, distribute_tensor, replace_parameters
from evenflame.distributed.tensor.parallel._boundaries import entered, placed
from evenflame.distributed.tensor.placement_types import Placement, Replicate, Shard
from evenflame.nn.modules.linear import Linear
from evenflame.nn.modules.module import Module
from evenflame.nn.modules.sparse import Embedding

__all__ = [
    "ColwiseParallel",
    "ParallelStyle",
    "PrepareModuleInput",
    "PrepareModuleInputOutput",
    "PrepareModuleOutput",
    "RowwiseParallel",
    "SequenceParallel",
]

_Layouts = Placement | Sequence[Placement | None] | None


class ParallelStyle(ABC):
    """A subclass defines `_apply`, which `parallelize_module` calls."""

    src_data_rank: int | None = 0

    @abstractmethod
    def _apply(self, module: Module, device_mesh: DeviceMesh) -> Module: ...

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


class _ShardedLayer(ParallelStyle):
    def __init__(self, input_layout: Placement, output_layout: Placement, use_local_output: bool) -> None:
        self.input_layouts, self.output_layouts = (input_layout,), (output_layout,)
        self.use_local_output = use_local_output

    @abstractmethod
    def _placements(self, is_linear: bool) -> tuple[Placement, Placement, Placement]:
        """Those of the weight, the bias and the input."""

    def _apply(self, module: Module, device_mesh: DeviceMesh) -> Module:
        if not isinstance(module, (Linear, Embedding)):
            raise NotImplementedError(f"{type(self).__name__} takes Linear or Embedding, not {type(module).__name__}.")
        of_weight, of_bias, of_input = self._placements(isinstance(module, Linear))

        def spread(name: str, x: Tensor) -> Tensor:
            placement = of_weight if name == "weight" else of_bias
            return distribute_tensor(x, device_mesh, [placement], src_data_rank=self.src_data_rank)

        def before(module: Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            x = entered(inputs[0], device_mesh, self.input_layouts[0], getattr(module, "in_features", None))
            return placed(x, device_mesh, of_input), *inputs[1:]

        def after(module: Module, inputs: Any, output: Tensor) -> Tensor:
            return placed(output, device_mesh, self.output_layouts[0], local=self.use_local_output)

        replace_parameters(module, spread)
        module.register_forward_pre_hook(before)
        module.register_forward_hook(after)
        return module


class ColwiseParallel(_ShardedLayer):
    """Each rank makes some of the output features of a Linear or an Embedding."""

    def __init__(
        self,
        *,
        input_layouts: Placement | None = None,
        output_layouts: Placement | None = None,
        use_local_output: bool = True,
    ) -> None:
        super().__init__(input_layouts or Replicate(), output_layouts or Shard(-1), use_local_output)

    def _placements(self, is_linear: bool) -> tuple[Placement, Placement, Placement]:
        return Shard(0 if is_linear else 1), Shard(0), Replicate()


class RowwiseParallel(_ShardedLayer):
    """Each rank holds some of the input features of a Linear, or some of the rows of an Embedding."""

    def __init__(
        self,
        *,
        input_layouts: Placement | None = None,
        output_layouts: Placement | None = None,
        use_local_output: bool = True,
    ) -> None:
        super().__init__(input_layouts or Shard(-1), output_layouts or Replicate(), use_local_output)

    def _placements(self, is_linear: bool) -> tuple[Placement, Placement, Placement]:
        return (Shard(1), Replicate(), Shard(-1)) if is_linear else (Shard(0), Replicate(), Replicate())


class SequenceParallel(ParallelStyle):
    """Each rank takes some positions through a norm or a dropout. A plain input is this rank's positions."""

    def __init__(self, *, sequence_dim: int = 1, use_local_output: bool = False) -> None:
        self.sequence_sharding, self.use_local_output = (Shard(sequence_dim),), use_local_output

    def _apply(self, module: Module, device_mesh: DeviceMesh) -> Module:
        (cut,) = self.sequence_sharding

        def before(module: Module, inputs: tuple[Any, ...], mesh: DeviceMesh) -> tuple[Any, ...]:
            return placed(entered(inputs[0], mesh, cut), mesh, cut), *inputs[1:]

        def after(module: Module, outputs: Any, mesh: DeviceMesh) -> Any:
            return map_tensors(lambda x: placed(x, mesh, cut, local=self.use_local_output), outputs)

        return distribute_module(module, device_mesh, None, before, after)


def _paired(role: str, given: _Layouts, desired: _Layouts) -> list[tuple[Any, Any]]:
    first, second = ([x] if isinstance(x, Placement) else list(x or ()) for x in (given, desired))
    if len(first) != len(second):
        raise ValueError(f"{role}_layouts and desired_{role}_layouts must be equally many, but got {first}, {second}.")
    return list(zip(first, second, strict=True))


def _prepared(x: Any, mesh: DeviceMesh, layouts: Sequence[Placement | None], local: bool) -> Any:
    given, desired = layouts
    return x if given is None or x is None else placed(entered(x, mesh, given), mesh, desired or given, local=local)


def _all_prepared(role: str, values: Sequence[Any], mesh: DeviceMesh, layouts: Sequence[Any], local: bool) -> Any:
    if len(values) != len(layouts):
        raise ValueError(f"the module has {len(values)} {role}s, but {len(layouts)} {role}_layouts were given.")
    return tuple(_prepared(x, mesh, pair, local) for x, pair in zip(values, layouts, strict=True))


class PrepareModuleInput(ParallelStyle):
    """Regard each input as lying in its given layout, and move it to the desired one. None leaves an input alone."""

    def __init__(
        self,
        *,
        input_layouts: _Layouts = None,
        desired_input_layouts: _Layouts = None,
        input_kwarg_layouts: Mapping[str, Placement] | None = None,
        desired_input_kwarg_layouts: Mapping[str, Placement] | None = None,
        use_local_output: bool = False,
    ) -> None:
        self.layouts, self.use_local_output = _paired("input", input_layouts, desired_input_layouts), use_local_output
        desired = desired_input_kwarg_layouts or {}
        self.keyword_layouts = {name: (given, desired.get(name)) for name, given in (input_kwarg_layouts or {}).items()}

    def _apply(self, module: Module, device_mesh: DeviceMesh) -> Module:
        def before(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if self.layouts:
                args = _all_prepared("input", args, device_mesh, self.layouts, self.use_local_output)
            for name in filter(kwargs.__contains__, self.keyword_layouts):
                kwargs[name] = _prepared(kwargs[name], device_mesh, self.keyword_layouts[name], self.use_local_output)
            return args, kwargs

        module.register_forward_pre_hook(before, with_kwargs=True)
        return module


class PrepareModuleOutput(ParallelStyle):
    """As `PrepareModuleInput`, for a module's results."""

    def __init__(
        self, *, output_layouts: _Layouts, desired_output_layouts: _Layouts, use_local_output: bool = True
    ) -> None:
        self.layouts = _paired("output", output_layouts, desired_output_layouts)
        self.use_local_output = use_local_output

    def _apply(self, module: Module, device_mesh: DeviceMesh) -> Module:
        def after(module: Module, inputs: Any, outputs: Any) -> Any:
            values = outputs if isinstance(outputs, tuple) else (outputs,)
            results = _all_prepared("output", values, device_mesh, self.layouts, self.use_local_output)
            return results if isinstance(outputs, tuple) else results[0]

        module.register_forward_hook(after)
        return module


class PrepareModuleInputOutput(ParallelStyle):
    """`PrepareModuleInput`, with `use_local_input` for its `use_local_output`, and then `PrepareModuleOutput`."""

    def __init__(
        self,
        *,
        output_layouts: _Layouts,
        desired_output_layouts: _Layouts,
        use_local_input: bool = False,
        use_local_output: bool = True,
        **input_layouts: Any,
    ) -> None:
        self.inputs = PrepareModuleInput(**input_layouts, use_local_output=use_local_input)
        self.outputs = PrepareModuleOutput(
            output_layouts=output_layouts,
            desired_output_layouts=desired_output_layouts,
            use_local_output=use_local_output,
        )

    def _apply(self, module: Module, device_mesh: DeviceMesh) -> Module:
        return self.outputs._apply(self.inputs._apply(module, device_mesh), device_mesh)
