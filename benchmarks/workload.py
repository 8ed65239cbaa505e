"""A row of the benchmark."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace

CHANNELS_LAST = " channels-last"
_CHOOSE_NO_LAYOUT = ("evenflame", "torch", "torch.compile")


@dataclass(frozen=True)
class Workload:
    """`setup(t)` builds inputs and models with the framework `t`, and returns the call to time.

    It runs once with evenflame and once with each of `peers`, which are module names, each in a process of its
    own. A peer with another API has its own setup in `peer_setups`, which is given the thread count instead.

    While a setup runs, `randn`, `rand`, `randint` and layers' initial weights are the same on every side. What the
    first call returns (tensors, arrays or numbers, in any nesting) is compared, so a training step returns its loss.
    """

    name: str
    setup: Callable
    target: float = 1.0
    """The speed to reach, as a multiple of the fastest peer's."""
    peers: tuple[str, ...] = ("torch",)
    peer_setups: dict[str, Callable] = field(default_factory=dict)
    flops: float = 0
    traffic: int = 0
    """The bytes that must be read and written. With `flops`, it gives the share of the machine's limit."""
    group: str = ""
    """Rows are summarised by group: the suite's name, unless this is one of those in `report.GOALS`."""
    tolerance: float | None = 1e-3
    """The difference allowed between outputs, relative to the largest. None where they are random."""
    self_timed: bool = False
    """The call runs once a round, and returns a dict of its own "seconds", and perhaps "peak" bytes and "output"."""
    memory: bool = False
    """Whether to compare peak memory too."""
    judged_by: str = "seconds"
    """What `target` is about. With "peak", it is how many times less memory to use."""
    has_images: bool = False
    """If so, each side that leaves the layout to its user runs in both, and its faster one counts."""

    @property
    def sides(self):
        sides = "evenflame", *self.peers, *self.peer_setups
        return *sides, *(side + CHANNELS_LAST for side in sides if self.has_images and side in _CHOOSE_NO_LAYOUT)


@functools.cache
def all_workloads():
    """Every module in `suites` lists `WORKLOADS`, and imports no framework by itself."""
    from benchmarks import suites

    modules = (importlib.import_module(f"{suites.__name__}.{x.name}") for x in pkgutil.iter_modules(suites.__path__))
    return {
        workload.name: replace(workload, group=workload.group or module.__name__.rpartition(".")[2].replace("_", " "))
        for module in modules
        for workload in module.WORKLOADS
    }
