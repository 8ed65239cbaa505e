"""A row of the benchmark."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Workload:
    """`setup(t)` builds inputs and models with the framework `t`, and returns the call to time.

    It runs once with evenflame and once with each of `peers`, which are module names, each in a process of its
    own. A peer with another API has its own setup in `peer_setups`, which is given the thread count instead.
    """

    name: str
    setup: Callable
    target: float = 1.0
    """The speed to reach, as a multiple of the fastest peer's."""
    peers: tuple[str, ...] = ("torch",)
    peer_setups: dict[str, Callable] = field(default_factory=dict)
    flops: float = 0
    memory: bool = False
    """Whether to compare peak memory too."""

    @property
    def sides(self):
        return ("evenflame", *self.peers, *self.peer_setups)


def all_workloads():
    """Every module in `suites` lists `WORKLOADS`, and imports no framework by itself."""
    from benchmarks import suites

    modules = (importlib.import_module(f"{suites.__name__}.{x.name}") for x in pkgutil.iter_modules(suites.__path__))
    return {workload.name: workload for module in modules for workload in module.WORKLOADS}
