"""Primitives, and the one point through which every computation passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from evenflame._core import complex_calls, dtypes
from evenflame._core.dispatch import chained
from evenflame._core.execution import is_new_view, plain_operands, runner_for, runners, unplanned_view
from evenflame._core.graph import record
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import modes
from evenflame._core.native import Interned, native
from evenflame._core.shortcuts import SETTLED, shortcuts
from evenflame._core.tangents import linear_jvp, transposed_vjp
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU, TensorType
from evenflame._core.writes import write


class Axis(NamedTuple):
    """A way to cut a call into independent pieces without changing a bit of its result.

    For each operand and each output: the dimension to cut, or None where every piece needs or makes it whole.
    """

    operands: tuple[int | None, ...]
    outputs: tuple[int | None, ...]


class Primitive(metaclass=Interned):
    """An operation with its own kernel. Subclass it as a `record` whose fields are plain data.

    Operands are tensors, Python numbers or None. Whatever varies from call to call, such as a
    learning rate, belongs among the operands: each new value of a field is planned afresh.
    """

    saved_operands: ClassVar[tuple[int, ...]] = ()
    saved_outputs: ClassVar[tuple[int, ...]] = ()
    differentiable: ClassVar[bool] = True
    """If not, results never require grad."""
    is_linear: ClassVar[bool] = False
    """Whether the results are linear in all floating-point tensor operands together."""
    takes_epilogue: ClassVar[bool] = False
    """Whether `lower` accepts `epilogue=`, and one `out` of any strides and element type."""
    stores_once: ClassVar[bool] = False
    """Whether each element of `out` is written just once, by the epilogue, which may then overwrite its own operand."""
    spaces_rows: ClassVar[bool] = False
    """Whether `lower` accepts outputs of any strides, so long as their innermost dimension is the inferred one."""
    has_effect: ClassVar[bool] = False
    """Whether a graph must keep it although nothing uses its result."""
    can_fail: ClassVar[bool] = False
    """Whether a kernel may raise because of its operands' values, as for an index out of range."""
    takes_draw: ClassVar[bool] = False
    """Whether the last two operands are what `generator.next_draw` returned, unless they are None."""
    is_copy: ClassVar[bool] = False
    """Whether this is the primitive behind `copy_`, to which an interpreter may reduce every other write."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def infer(self, *operands: Any, **unused: Any) -> Any:
        """Check the operands' `TensorType`s, and return the result's, or a tuple of them."""
        raise NotImplementedError

    def lower(self, *plan_and_operands: Any, **out: Any) -> None:
        """`lower(plan, *operands, out)`: add the launches that fill `out`, a `Buffer` or a tuple of them.

        Operands are `Buffer`s of any strides, `Number`s or None. `out` has the inferred type.
        It is not called when every output is empty.
        """
        raise NotImplementedError(f"{self.name} has no kernel.")

    def draft(self, operands: Sequence[Any], inferred: Any, destinations: Any) -> Any:
        """Something that runs as a `Draft` does, for a call that would take too long to plan."""
        return None

    def elementwise_formula(self, *operands: Any) -> Callable[..., Any] | None:
        """If each result depends only on the operands' elements at its place: how, with every conversion."""
        return None

    def saves(self, needs: Sequence[bool]) -> tuple[Sequence[int], Sequence[int]]:
        """Which operands and outputs `vjp` reads, given which operands need a gradient."""
        return self.saved_operands, self.saved_outputs

    def vjp(self, *call_and_grads: Any, **unused: Any) -> Sequence[Tensor | None]:
        """`vjp(call, *grads)`: each operand's gradient, written in operators so that it has one too.

        `call` is a `graph.Call`. Of several outputs, an unused one has None for its gradient. Results
        may keep broadcast dimensions and any float type: the engine sums and converts them.
        """
        raise NotImplementedError(f"the derivative of {self.name} is not implemented.")

    def jvp(self, *call_and_tangents: Any, **unused: Any) -> Any:
        """`jvp(call, *tangents)`: the result's tangent, or a sequence with one for each, written in operators.

        `call` has all operands and outputs. An operand without a tangent has None, and so may a result. Results may
        lack broadcast dimensions and have any float type. A primitive that `is_linear` needs no rule, and any other
        may leave it out at the price of two backward passes, which transpose its `vjp`.
        """
        call, *tangents = call_and_tangents
        return (linear_jvp if self.is_linear else transposed_vjp)(self, call, tangents)

    def lifted(self, size: int) -> Primitive | None:
        """The primitive that does the same for operands and results with one more dimension of `size` in front.

        `vmap` prefers this to folding its batch into one of `independent_dims`, which a call may lack, or have only
        where folding takes a copy.
        """
        return None

    def batching_rule(self, size: int, mapped: Sequence[bool], *types: Any, **unused: Any) -> Callable[..., Any] | None:
        """A function that makes this call for `size` slices, where neither `lifted` nor `independent_dims` is enough.

        `types` are those of one slice's operands. The function gets the batch as the first dimension of those that are
        `mapped`, and returns it first in every result. Each slice must keep the bits of its own call.
        """
        return None

    def independent_dims(self, *operands: Any, **unused: Any) -> Sequence[Axis]:
        """The ways to cut this call, given the operands' types. A dimension that is summed over is not one."""
        return ()

    def part(self, whole_shape: Sequence[int], origin: Sequence[int], shape: Sequence[int]) -> Primitive:
        """The primitive for one piece of a cut call: the box of `shape` at `origin` of the first result."""
        return self

    def overwritable(self, count: int) -> Sequence[int] | None:
        """Which of `count` operands may be the very memory that `out` is.

        None says that `lower` handles only the inferred type, so results reach a given tensor by a
        copy. Otherwise `lower` must accept an `out` of any strides and element type.
        """
        return None

    def __call__(self, *operands: Any, out: Any = None) -> Any:
        """Run. With `out`, overwrite it: in place if it is an operand, and as PyTorch's `out=` if not."""
        if (key := native.signature(self, operands)) is None:
            return self(*plain_operands(self.name, operands), out=out)
        if (runner := runners.get(key)) is None:
            # Complex calls get no runner, so real ones pay nothing for this test once they have theirs.
            if _is_complex(key):
                return complex_calls.call(self, operands, out)
            runner = runner_for(key)
        if out is not None:
            return write(self, operands, out, key, runner)
        if (stack := modes.stack) is not EMPTY:
            return (stack.entry or chained(stack)).run(self, operands, runner)

        # This is what the empty stack's chain would do, without the two calls that it would cost.
        result = runner.run(operands)
        if native.any_requires_grad(operands) and self.differentiable and modes.grad:
            record(self, operands, result if type(result) is tuple else (result,))
        if runner.callers.get(id(self)) is not SETTLED:
            shortcuts.note(self, operands, None, runner)
        return result


def _is_complex(signature: Sequence[Any]) -> bool:
    """Whether a call computes with complex numbers, or makes them. A view only describes them."""
    if isinstance(primitive := signature[0], View):
        return False
    for x in (*(signature if len(signature) < 8 else set(signature)), *vars(primitive).values()):
        kind = x.dtype if isinstance(x, TensorType) else x
        if kind is complex or kind is dtypes.complex64 or kind is dtypes.complex128:
            return True
    return False


class View(Primitive):
    """A primitive whose results share its one operand's memory. `infer` gives their strides."""

    is_linear = True

    def offsets(self, x: TensorType) -> Sequence[int] | None:
        """How many of the operand's elements on each result starts, or None if all start where it does."""
        return None

    def __call__(self, x: Tensor) -> Any:  # type: ignore[override]
        if not isinstance(x, Tensor):
            raise TypeError(f"{self.name}: expected a tensor, but got {type(x).__name__}.")
        is_plain = type(x) is Tensor and x._type.place is CPU and modes.stack is EMPTY and not x.requires_grad
        result = unplanned_view(self, x) if is_plain and is_new_view(self, x._type) else Primitive.__call__(self, x)
        if self.differentiable and (modes.grad or not x.requires_grad):
            base = x if x._base is None else x._base
            for view in result if type(result) is tuple else (result,):
                view._base = base
                if base._node is not None:
                    view._base_node = base._node
        return result
