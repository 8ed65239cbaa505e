"""Turn what `dynamic_shapes` declares into slots, and into a symbol for each dim."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from evenflame._compiler.export.dims import Dim
from evenflame._compiler.export.signature import Range, Sizes, Slot, Varying
from evenflame._compiler.export.templates import DynamicShapeError, Template
from evenflame._core.size_algebra import SizeEnvironment
from evenflame._core.tensor import Tensor


class Shapes:
    """The slots and dims of a call. A dim that has no name is called after its place, as in `mask_1`."""

    def __init__(self, paths: Sequence[str], tensors: Sequence[Tensor], declared: Sequence[dict[int, Any]]) -> None:
        self.dims: dict[str, Dim] = {}
        self.example: dict[str, int] = {}
        self.unnamed: set[str] = set()
        self.optional: set[str] = set()
        """Those that are `Dim.AUTO`."""
        self.sums: dict[str, Dim] = {}
        """Those that were declared as a sum of others."""
        self.slots = [self._slot(*x) for x in zip(paths, tensors, declared, strict=True)]
        for name, total in self.sums.items():
            if _value_of(total, self.example) != self.example[name]:
                raise DynamicShapeError(f"export: {name} is {self.example[name]} in the example, which is not {total}.")

    def _slot(self, path: str, x: Tensor, declared: dict[int, Any]) -> Slot:
        if not all(type(at) is int and -x.ndim <= at < x.ndim for at in declared):
            raise ValueError(f"dynamic_shapes: {path} has {x.ndim} dimensions, but {list(declared)} are declared.")
        by_dimension = {at % x.ndim: dim for at, dim in declared.items()}
        sizes = (self._size(size, by_dimension.get(at), f"{path}_{at}") for at, size in enumerate(x.shape))
        return Slot(path, x.dtype, tuple(sizes))

    def _size(self, size: int, dim: Any, place: str) -> int | Varying:
        if dim is None or dim == size:
            return size
        if not isinstance(dim, Dim):
            raise ValueError(f"dynamic_shapes: {place} is {size} in the example, but is declared as {dim!r}.")
        if dim._hint or dim._others:
            dim = self._called_after(place, dim, size)
        value, rest = divmod(size - dim._shift, dim._scale)
        first = self.dims.setdefault(dim.name, dim)
        if (first.min, first.max) != (dim.min, dim.max):
            raise ValueError(f"dynamic_shapes: two different Dims are named {dim.name}.")
        least, most = _range(dim)
        if rest or self.example.setdefault(dim.name, value) != value or not least <= value <= (most or value):
            raise DynamicShapeError(
                f"export: {place} is {size} in the example, which does not fit {dim!r} with {dim.name} from {least} to "
                f"{most or 'any'}, or disagrees with another use of {dim.name}."
            )
        return Varying(dim.name, dim._scale, dim._shift)

    def _called_after(self, place: str, declared: Dim, size: int) -> Dim:
        name = "".join(x if x.isalnum() else "_" for x in place)
        self.unnamed.add(name)
        if declared._others:
            self.sums[name] = declared
        if declared._hint == "AUTO" or declared._others:
            self.optional.add(name)
        if declared._others:
            return Dim(name, min=0)
        return Dim(name, min=0 if size == 0 and declared.min is None else declared.min, max=declared.max)

    def declare(self, environment: SizeEnvironment, sizes: Sizes) -> dict[str, Any]:
        """A symbol for each dim, with `sizes` for hints. The first conditions are those of the sums."""
        symbols = {name: environment.symbol(name, sizes[name], *_range(dim)) for name, dim in self.dims.items()}
        for name, total in self.sums.items():
            environment.compare("==", symbols[name], _value_of(total, symbols))
        return {name: environment.simplified(x) for name, x in symbols.items()}

    def tied(
        self, ranges: dict[str, Range], templates: Sequence[Template], environments: Sequence[SizeEnvironment]
    ) -> tuple[list[Slot], dict[str, Range], list[Template]]:
        """Call an unnamed dim by another's name, if every trace found that the two are equal."""
        names: dict[str, str] = {}
        for name in (name for name in self.dims if name in self.unnamed):
            earlier = [x for x in self.dims if x not in self.unnamed] + list(self.dims)[: list(self.dims).index(name)]
            for other in earlier:
                if other not in names and all(x.are_equal(name, other) for x in environments):
                    names.setdefault(name, other)

        def renamed(size: int | Varying) -> int | Varying:
            return size if isinstance(size, int) else size._replace(dim=names.get(size.dim, size.dim))

        slots = [slot._replace(shape=tuple(map(renamed, slot.shape))) for slot in self.slots]
        return slots, _merged(ranges, names), [_renamed(template, names) for template in templates]


def _range(dim: Dim) -> Range:
    return 1 if dim.min is None else dim.min, dim.max


def _value_of(total: Dim, sizes: Sizes) -> Any:
    if total.name not in sizes:
        raise ValueError(f"dynamic_shapes: {total.name} is part of a sum, but is not the size of any dimension.")
    return total._scale * sizes[total.name] + total._shift + sum(_value_of(x, sizes) for x in total._others)


def _merged(ranges: Mapping[str, Range], names: Mapping[str, str]) -> dict[str, Range]:
    merged = {name: limits for name, limits in ranges.items() if name not in names}
    for name, kept in names.items():
        (least, most), (other_least, other_most) = ranges[name], merged[kept]
        merged[kept] = max(least, other_least), min((x for x in (most, other_most) if x is not None), default=None)
    return merged


def _renamed(template: Template, names: Mapping[str, str]) -> Template:
    formulas = [["dim", names.get(x[1], x[1])] if x[0] == "dim" else x for x in template.formulas]

    def text(side: Any) -> Any:
        return formulas[side[1]] if isinstance(side, list) else side

    conditions = [x for x in template.conditions if x[0] != "==" or text(x[1]) != text(x[2])]
    example = {name: size for name, size in (template.example or {}).items() if name not in names}
    return Template(_merged(template.box, names), template.skeleton, formulas, conditions, example, template.data_dims)
