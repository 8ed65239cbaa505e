"""Elementwise work fused onto the end of a kernel: bias, batch norm, activation, residual.

The planning function turns its output and an `Epilogue` into one kernel argument, a `Destination`,
and the kernel stores each finished vector through that:

    plan.launch(my_kernel(..., Destination.of(out, Epilogue().then(operator.add, bias))))
    destination.at(image, channel, row).store_run(totals, width)
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import Buffer, Fixed, Number, Pointer, Span, Value, spans, target
from evenflame._codegen.records import record
from evenflame._kernels.elementwise import Formula, access_of, read, write
from evenflame._kernels.iteration import Dim


@record
class Epilogue:
    """Steps applied to each finished value, before it is rounded to the output's type. Empty by default."""

    steps: tuple[tuple[Formula, int], ...] = ()
    """Each formula, and how many of `operands` it takes."""
    operands: tuple[Buffer | Number | float, ...] = ()

    def then(self, formula: Formula, *operands: Buffer | Number | float) -> Epilogue:
        """Follow with `value = formula(value, *operands)`. Buffers broadcast against the output."""
        return Epilogue((*self.steps, (formula, len(operands))), (*self.operands, *operands))

    def after(self, earlier: Epilogue) -> Epilogue:
        return Epilogue((*earlier.steps, *self.steps), (*earlier.operands, *self.operands))

    def buffers(self, out: Buffer) -> list[Buffer]:
        """`out` and then the buffer operands, all in its shape."""
        return [out, *(x.expand(out.shape) for x in self.operands if isinstance(x, Buffer))]

    def with_buffers(self, buffers: Sequence[Buffer]) -> Epilogue:
        """The same steps on other views of the buffer operands."""
        views = iter(buffers)
        return Epilogue(self.steps, tuple(next(views) if isinstance(x, Buffer) else x for x in self.operands))


NO_EPILOGUE = Epilogue()


class Destination(NamedTuple):
    """A kernel argument: a position in an output and in its epilogue's operands. Vectors run along the last dim."""

    data: Any
    strides: Any
    numbers: Any
    steps: Any
    accesses: Any

    @staticmethod
    def of(out: Buffer, epilogue: Epilogue = NO_EPILOGUE, dims: Sequence[Dim] | None = None) -> Destination:
        """`dims` replaces the output's own, to reorder or merge them: one stride for each of `epilogue.buffers`."""
        buffers = epilogue.buffers(out)
        if dims is None:
            dims = [Dim(size, tuple(buffer.strides[dim] for buffer in buffers)) for dim, size in enumerate(out.shape)]
        accesses = tuple(access_of(1 if dims[-1].size == 1 else stride) for stride in dims[-1].strides)
        numbers = [None if isinstance(x, Buffer) else x for x in epilogue.operands]
        return Destination(buffers, [dim.strides for dim in dims], numbers, Fixed(epilogue.steps), Fixed(accesses))

    def moved(self, offsets: Sequence[Value | int]) -> Destination:
        """Move each buffer by its own offset, such as an `Odometer` gives."""
        return self._replace(data=[start + offset for start, offset in zip(self.data, offsets, strict=True)])

    def at(self, *indices: Value | int) -> Destination:
        """Move along the first `len(indices)` dims."""
        place = self
        for index, strides in zip(indices, self.strides, strict=False):
            place = place.moved([index * stride for stride in strides])
        return place

    def store(self, span: Span, value: Value) -> None:
        """Apply the epilogue to one vector, and write it at `span` of the last dim."""
        self.write(span, self.finish(span, value))

    def finish(self, span: Span, value: Value) -> Value:
        """Apply the epilogue. Finishing several vectors before writing any lets them share the loads of a bias."""
        (_, *operands) = zip(self.data, self.strides[-1], self.accesses, strict=True)
        loaded = (read(start, span, stride, access) for start, stride, access in operands)
        values = (next(loaded) if number is None else number.splat(span.lanes) for number in self.numbers)
        for formula, count in self.steps:
            value = formula(value, *(next(values) for _ in range(count)))
        return value

    def write(self, span: Span, finished: Value) -> None:
        write(self.data[0], span, self.strides[-1][0], self.accesses[0], finished)

    def store_run(self, totals: Pointer, count: Value | int) -> None:
        """Finish `totals[:count]` into the next `count` places of the last dim."""
        for span in spans(count, lanes=min(16, target().lanes(totals.element))):
            self.store(span, totals[span])
