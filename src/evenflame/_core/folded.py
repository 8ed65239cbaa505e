"""One autograd node in place of a composite's many, for an operator whose first derivative has a kernel.

The kernel repeats the composite's arithmetic. A backward pass that is itself differentiated, transformed or traced
needs the composite's own graph, so the node first unfolds into that. So derivatives of every order keep their bits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflame._codegen.weak import WeakSet
from evenflame._core.graph import Gradients, Node, Saved, attach, edge_of, freed_error, unattached
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import changed_modes, modes
from evenflame._core.tensor import Tensor

_still_folded: WeakSet[FoldedNode] = WeakSet()


def can_fold() -> bool:
    """Whether nothing needs to see the composite's calls, or what they save."""
    return all(x.takes_fused_calls for x in modes.stack.interpreters) and modes.saved_tensor_hooks is None


class FoldedNode(Node):
    """The history of `result`, which equals `composite(*operands)`. `gradients(needs, grad, *operands)` is its vjp."""

    __slots__ = ("_name", "_composite", "_gradients", "_saved")

    def __init__(
        self,
        name: str,
        composite: Callable[..., Tensor],
        gradients: Callable[..., Gradients],
        operands: Sequence[Tensor],
        result: Tensor,
    ) -> None:
        super().__init__(list(map(edge_of, operands)), [result._type])
        self._name, self._gradients = name, gradients
        self._composite: Callable[..., Tensor] | None = composite
        self._saved: list[Saved] | None = list(map(Saved, operands))
        attach(result, self, 0)
        _still_folded.add(self)

    def _operands(self) -> list[Tensor]:
        if self._saved is None:
            raise freed_error(self)
        return [x.get(self) for x in self._saved]

    def backward(self, grads: Gradients, needs: Sequence[bool]) -> Gradients:
        return list(grads) if self._composite is None else self._gradients(needs, *grads, *self._operands())

    def release(self) -> None:
        self._saved = None

    def name(self) -> str:
        return self._name

    def unfold(self) -> None:
        """Become a mere link to the composite's graph."""
        if self._composite is None or self._saved is None:
            return
        operands = list(map(unattached, self._operands()))
        for x, edge in zip(operands, self.edges, strict=True):
            if edge is not None:
                attach(x, *edge)
        with changed_modes(grad=True, stack=EMPTY, saved_tensor_hooks=None, autocast=None, function_modes=()):
            last = edge_of(self._composite(*operands))
        # Age decides the order in which gradients are added, so the new nodes are dated just before this one.
        made = sorted(_younger_than(self, last), key=lambda node: node.birth)
        for count, node in enumerate(made, 1):
            node.birth = self.birth - 1 + count / (len(made) + 1)  # type: ignore[assignment]
        self.edges, self._composite, self._saved = [last], None, None
        _still_folded.discard(self)


def _younger_than(old: Node, edge: Any) -> set[Node]:
    found, pending = set(), [edge]
    while pending:
        if (edge := pending.pop()) is not None and edge[0].birth > old.birth and edge[0] not in found:
            found.add(edge[0])
            pending += edge[0].edges
    return found


def any_is_folded() -> bool:
    return any(True for _ in _still_folded)
