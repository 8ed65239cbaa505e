"""Count the floating-point operations of a program's products, convolutions and attention."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from threading import get_ident
from typing import Any, Self

from evenflame._core.interpreters import Observer, Operands
from evenflame._core.modes import interpreting, modes
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor
from evenflame._ops.flop_counts import multiply_adds
from evenflame.autograd._tables import text_table
from evenflame.nn.modules import module as _modules

__all__ = ["FlopCounterMode"]

_GLOBAL = "Global"


class _Counter(Observer):
    """Adds each product to the totals of the modules that are running, or whose backward pass is."""

    needs_eager_calls = sees_inside_graphs = True

    def __init__(self, counts: defaultdict[str, Counter[str]]) -> None:
        self.counts, self.thread = counts, get_ident()
        self.names: dict[_modules.Module, str] = {}
        self.running: list[str] = []
        self.differentiated: Sequence[str] = ()

    def enter_module(self, module: _modules.Module, arguments: Any) -> None:
        if get_ident() == self.thread:
            if module not in self.names:
                named = module.named_modules(prefix=type(module).__name__)
                self.names = {member: name for name, member in named} | self.names
            self.running.append(self.names[module])

    def leave_module(self, module: _modules.Module, arguments: Any, result: Any) -> None:
        if get_ident() == self.thread and self.running:
            self.running.pop()

    def ran(self, primitive: Primitive, operands: Operands, results: tuple[Tensor, ...], wrote: bool) -> None:
        if (found := multiply_adds(primitive, operands, results)) is None:
            return
        operator, count = found
        owners: Sequence[str] = tuple(self.running)
        if modes.backward_pass is not None and not owners:
            owners = self.differentiated
            operator += "" if operator.endswith("mm") else "_backward"
        for owner in {_GLOBAL, *owners}:
            self.counts[owner][f"aten.{operator}"] += 2 * count
        if (node := results[0]._node) is not None:
            node.register_prehook(lambda grads: setattr(self, "differentiated", owners))
            node.register_hook(lambda *grads: setattr(self, "differentiated", ()))


class FlopCounterMode:
    """Count the operations of this thread's forward and backward passes, in all and for each module.

    A multiply-add counts as two operations, and only products, convolutions, attention and recurrent layers count.
    Compiled code runs eagerly meanwhile. On the meta device, counting computes nothing.

    Args:
        mods: not needed, since modules are found as they run.
        depth: how many levels of modules the table shows.
        display: whether to print the table when the block ends.

    Example:
        >>> with ef.utils.flop_counter.FlopCounterMode(display=False) as counter:
        ...     y = ef.nn.Linear(128, 256)(ef.ones(64, 128))
        >>> counter.get_total_flops() == 2 * 64 * 128 * 256
        True
    """

    def __init__(
        self,
        mods: Any = None,
        depth: int | None = 2,
        display: bool = True,
        custom_mapping: dict[Any, Any] | None = None,
    ) -> None:
        if custom_mapping:
            raise NotImplementedError("FlopCounterMode: custom_mapping names ATen operators, which evenflame lacks.")
        self.depth, self.display = depth, display
        self.flop_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._open = ExitStack()

    def __enter__(self) -> Self:
        self.flop_counts.clear()
        counter = _Counter(self.flop_counts)
        self._open.enter_context(_modules.register_module_forward_pre_hook(counter.enter_module))
        self._open.enter_context(_modules.register_module_forward_hook(counter.leave_module, always_call=True))
        self._open.enter_context(interpreting(counter))
        return self

    def __exit__(self, *exception: object) -> None:
        self._open.close()
        if self.display:
            print(self.get_table(self.depth))

    def get_total_flops(self) -> int:
        """Return the number of operations."""
        return sum(self.flop_counts.get(_GLOBAL, {}).values())

    def get_flop_counts(self) -> dict[str, dict[str, int]]:
        """Return the count by operator, such as "aten.mm", under "Global" and under each module's dotted name."""
        return {owner: dict(counts) for owner, counts in self.flop_counts.items()}

    def get_table(self, depth: int | None = None) -> str:
        """Return the counts as text, for modules down to `depth`."""
        depth, total = self.depth if depth is None else depth, self.get_total_flops()
        power = min(4, max(0, (len(str(total)) - 2) // 3))
        rows = []
        for owner in sorted(self.flop_counts, key=lambda name: (name != _GLOBAL, name)):
            level = 0 if owner == _GLOBAL else owner.count(".") + 1
            if depth is None or level <= depth:
                counts = self.flop_counts[owner]
                for label, count in [(owner, counts.total()), *((f" - {name}", n) for name, n in counts.items())]:
                    amount = f"{count / 1000**power:.3f}{' KMBT'[power]}".rstrip()
                    rows.append([" " * level + label, amount, f"{count / max(total, 1):.2%}"])
        return text_table(["Module", "FLOP", "% Total"], rows)
