"""The inputs that an exported program accepts, and the check of a call against them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from evenflame._codegen.symbolic import is_symbolic
from evenflame._compiler.export.dims import linear_text
from evenflame._core.dtypes import OF_PYTHON_TYPE
from evenflame._core.dtypes import dtype as DType
from evenflame._core.operators import ops
from evenflame._core.pytree import PLAIN_TYPES, SUPPORTED_NODES, TreeSpec, UnsupportedError, flatten, rebuild, tree_map
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU, Size, TensorType, tensor_type

Sizes = Mapping[str, Any]
Range = tuple[int, int | None]
"""The least and the most, if there is one."""


class Varying(NamedTuple):
    """The size `scale * dim + shift`."""

    dim: str
    scale: int = 1
    shift: int = 0

    def __repr__(self) -> str:
        return linear_text(*self)


class Slot(NamedTuple):
    """One tensor among the arguments."""

    name: str
    dtype: DType
    shape: tuple[int | Varying, ...]

    def mismatch(self, x: Tensor) -> str:
        return f"input {self.name} was exported as {self.dtype._name}{list(self.shape)}, but is {x._type}"

    def type_at(self, sizes: Sizes) -> TensorType:
        return tensor_type(
            self.dtype, [x if isinstance(x, int) else x.scale * sizes[x.dim] + x.shift for x in self.shape]
        )


class Signature(NamedTuple):
    arguments: dict[str, TreeSpec]
    slots: Sequence[Slot]
    ranges: dict[str, Range]

    def tensors_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
        given = dict(zip(self.arguments, args, strict=False))
        if len(args) + len(kwargs) != len(self.arguments) or (given | dict(kwargs)).keys() != self.arguments.keys():
            raise TypeError(
                f"the exported program takes {list(self.arguments)}, but got {len(args)} by position and "
                f"{list(kwargs)} by name."
            )
        tensors: list[Tensor] = []
        for name, structure in self.arguments.items():
            _collect(given[name] if name in given else kwargs[name], structure, name, tensors)
        return tensors

    def sizes_of(self, tensors: Sequence[Tensor]) -> dict[str, int]:
        """The value of each dim, after checking every tensor against its slot."""
        sizes: dict[str, int] = {}
        for x, slot in zip(tensors, self.slots, strict=True):
            type = x._type
            if type.place is not CPU or type.dtype is not slot.dtype or type.ndim != len(slot.shape):
                raise RuntimeError(f"{slot.mismatch(x)}{'' if type.place is CPU else ', and not a plain CPU tensor'}.")
            for at, (size, declared) in enumerate(zip(x.shape, slot.shape, strict=True)):
                if problem := self._problem(size, declared, sizes):
                    raise RuntimeError(f"{slot.mismatch(x)}: dimension {at} {problem}.")
        return sizes

    def _problem(self, size: int, declared: int | Varying, sizes: dict[str, int]) -> str | None:
        if isinstance(declared, int):
            return None if size == declared else f"must be {declared}, unless dynamic_shapes lets it vary"
        value, rest = divmod(size - declared.shift, declared.scale)
        if rest:
            return f"is not {declared} for any whole {declared.dim}"
        if sizes.setdefault(declared.dim, value) != value:
            return f"makes {declared.dim} {value}, but an earlier one made it {sizes[declared.dim]}"
        return self.range_problem(declared.dim, value)

    def range_problem(self, dim: str, value: int) -> str | None:
        least, most = self.ranges[dim]
        if value < least:
            return f"makes {dim} {value}, below its minimum of {least}"
        return f"makes {dim} {value}, above its maximum of {most}" if most is not None and value > most else None


class Results(NamedTuple):
    """What a call returns."""

    structure: TreeSpec
    numbers: tuple[int, ...] = ()
    """Which of the graph's outputs are dynamic sizes, and so go back to being Python numbers."""

    def made_from(self, outputs: Iterable[Tensor]) -> Any:
        if not self.numbers:
            return rebuild(self.structure, iter(outputs))
        return rebuild(self.structure, (x.item() if at in self.numbers else x for at, x in enumerate(outputs)))


def describe_results(results: Any, outputs: list[Tensor]) -> Results:
    """Also append their tensors to `outputs`, with one for each symbolic number."""
    made: list[Tensor] = []

    def as_tensor(x: Any) -> Any:
        if type(x) is Size:
            return tuple(map(as_tensor, x))
        if is_symbolic(x):
            made.append(ops.full((), x, dtype=OF_PYTHON_TYPE[x.__class__]))
        return made[-1] if is_symbolic(x) else x

    try:
        structure = flatten(results, outputs)
    except UnsupportedError:
        outputs.clear()
        structure = flatten(tree_map(as_tensor, results), outputs)
    return Results(structure, tuple(at for at, x in enumerate(outputs) if any(x is y for y in made)))


def _collect(x: Any, structure: TreeSpec, where: str, tensors: list[Tensor]) -> None:
    if structure.is_leaf():
        if not isinstance(x, Tensor):
            raise TypeError(f"{where} must be a tensor, but got {type(x).__name__}.")
        tensors.append(x)
    elif structure.type in PLAIN_TYPES:
        if type(x) is not structure.type or flatten(x, []) != structure:
            raise RuntimeError(f"{where} was frozen as {structure.value!r} by the export, but is {x!r}.")
    else:
        keys = list(structure.keys)
        is_sequence = issubclass(structure.type, tuple | list)
        items = dict(enumerate(x)) if is_sequence and isinstance(x, tuple | list) else x
        if type(x) is structure.type and type(x) in SUPPORTED_NODES and not isinstance(x, dict | tuple | list):
            children, context = SUPPORTED_NODES[type(x)].flatten_fn(x)
            items = dict(zip(keys, children, strict=False)) if context == structure.context else {}
        items = items if isinstance(items, dict) else {key: getattr(x, key) for key in keys if hasattr(x, str(key))}
        if items.keys() != set(keys):
            raise TypeError(f"{where} must be a {structure.type.__name__} with {keys}, as it was in the export.")
        for key, child in zip(keys, structure.children_specs, strict=True):
            _collect(items[key], child, f"{where}[{key!r}]", tensors)
