"""Report what the compiler makes of a call."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from evenflame._compiler.ir.fused import WithEpilogue
from evenflame._compiler.ir.graph import Graph
from evenflame._compiler.ir.primitives import Opaque
from evenflame._compiler.jit.compiled import Compiled, compiled_of
from evenflame._compiler.runtime.backends import NATIVE
from evenflame._compiler.runtime.executable import Runnable
from evenflame._compiler.runtime.watching import watching
from evenflame._core.primitive import View
from evenflame._ops.fusion import Elementwise
from evenflame.nn.modules.module import Module


class GraphBreak(NamedTuple):
    """A line at which the calls so far had to be run, so that Python could go on."""

    where: str
    why: str


@dataclass(frozen=True)
class Explanation:
    """What one call ran. Printing it gives a report."""

    __module__ = "evenflame.compiler"

    graphs: list[Graph]
    """As they run, after every pass."""
    breaks: list[GraphBreak]
    why_python_runs: list[str]
    """Of something already compiled: what has kept its earlier calls from skipping their Python."""
    folded: list[str]
    """The primitives that ran once, on constants."""
    packed: list[str]
    """The constants that were rearranged once for their kernels."""
    packed_bytes: int
    fused: list[str]
    engines: dict[str, list[str]]
    """The primitives that each backend runs."""
    launches: int
    arena_bytes: int
    """The one block that holds the intermediate values of the largest graph."""
    unshared_bytes: int
    """What those values would take side by side."""

    @property
    def graph(self) -> Graph:
        """The only graph."""
        if len(self.graphs) != 1:
            raise RuntimeError(f"the call ran {len(self.graphs)} graphs. Choose one from `graphs`.")
        return self.graphs[0]

    def __str__(self) -> str:
        lines = [f"graphs: {len(self.graphs)}, with {self.launches} kernel launches", f"breaks: {len(self.breaks)}"]
        lines += [f"  {where}: {why}" for where, why in dict.fromkeys(self.breaks)]
        lines += [f"Python runs on every call, because {reason}" for reason in self.why_python_runs]
        lines += [f"folded: {len(self.folded)}", *_tally(self.folded)]
        lines += [f"packed: {len(self.packed)}, in {_bytes_text(self.packed_bytes)}", *_tally(self.packed)]
        lines += [f"fused: {len(self.fused)}", *_tally(self.fused)]
        for engine, names in self.engines.items():
            lines += [f"run by {engine}: {len(names)}", *_tally(names)]
        sizes = _bytes_text(self.arena_bytes), _bytes_text(self.unshared_bytes)
        return "\n".join([*lines, "arena: {}, for {} of intermediate values".format(*sizes)])


def _tally(names: Iterable[str]) -> list[str]:
    return [f"  {name}" + f" x{count}" * (count > 1) for name, count in collections.Counter(names).most_common()]


def _bytes_text(size: int) -> str:
    return (
        f"{size} bytes"
        if size < 1 << 10
        else f"{size / 2**10:.1f} KiB"
        if size < 1 << 20
        else f"{size / 2**20:.1f} MiB"
    )


def explain(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Call a module, function or exported program once, compiled, and report on that.

    One that is already compiled keeps its backend. The call has its usual effects, such as on running statistics.

    Args:
        args: the arguments of the call, as `kwargs` are.

    Example:
        >>> model, x = nn.Sequential(nn.Linear(8, 16), nn.ReLU()).eval(), ef.randn(4, 8)
        >>> with ef.no_grad():
        ...     report = ef.compiler.explain(model, x)
        >>> len(report.graphs), report.breaks
        (1, [])
    """
    compiled = compiled_of(model)
    function = compiled.function if compiled else model
    owner = getattr(function, "__self__", function)
    named = [*owner.named_parameters(), *owner.named_buffers()] if isinstance(owner, Module) else []
    before = dict(vars(watching))
    executables = watching.executables = list[Runnable]()
    breaks = watching.breaks = list[tuple[str, str]]()
    elsewhere = watching.elsewhere = {}
    watching.names = {id(x._storage): name for name, x in named}
    try:
        runs_its_own_graph = getattr(function, "_runs_a_graph", False) and compiled is None
        (function if runs_its_own_graph else Compiled(function, compiled.backend if compiled else None))(
            *args, **kwargs
        )
    finally:
        vars(watching).update(before)
    obstacles = set(compiled.cases.obstacles.values()) if compiled else set()
    return _describe(executables, [GraphBreak(*x) for x in breaks], sorted(obstacles), elsewhere)


def _describe(
    executables: list[Runnable], breaks: list[GraphBreak], obstacles: list[str], engines: dict[str, list[str]]
) -> Explanation:
    nodes = [node for x in executables for node in x.graph.nodes if not isinstance(node.primitive, View)]
    footprints = [footprint for x in executables for footprint in x.footprints()]
    packed = [item for x in footprints for item in x.packed]
    for node in nodes:
        if isinstance(node.primitive, Opaque):
            engines.setdefault(node.primitive.backend, []).extend(node.primitive.covers)
        elif not node.is_folded:
            engines.setdefault(NATIVE, []).append(node.primitive.name)
    largest = max(footprints, key=lambda x: x.arena_bytes, default=None)
    return Explanation(
        graphs=[x.graph for x in executables],
        breaks=breaks,
        why_python_runs=obstacles,
        folded=[node.primitive.name for node in nodes if node.is_folded],
        packed=[f"{value.name} {value.type}".strip() for value, _ in packed],
        packed_bytes=sum(size for _, size in packed),
        fused=[node.primitive.name for node in nodes if isinstance(node.primitive, Elementwise | WithEpilogue)],
        engines=engines,
        launches=sum(x.launches for x in footprints),
        arena_bytes=largest.arena_bytes if largest else 0,
        unshared_bytes=largest.unshared_bytes if largest else 0,
    )
