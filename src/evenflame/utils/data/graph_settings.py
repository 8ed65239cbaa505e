"""Settings that reach every step of a data pipe."""

from __future__ import annotations

from typing import Any

from evenflame._core.generator import Generator
from evenflame.utils.data.datapipes.datapipe import IterDataPipe, MapDataPipe
from evenflame.utils.data.sampler import _draw_seed

__all__ = ["apply_random_seed", "apply_sharding", "apply_shuffle_settings"]


def _steps_with(method: str, datapipe: Any) -> list[Any]:
    """The pipe and those that it reads, each once, that have this method."""
    found: dict[int, Any] = {}

    def visit(x: Any) -> None:
        if isinstance(x, (IterDataPipe, MapDataPipe)) and id(x) not in found:
            found[id(x)] = x
            for attribute in vars(x).values():
                for source in attribute if type(attribute) in (tuple, list) else (attribute,):
                    visit(source)

    visit(datapipe)
    return [step for step in found.values() if hasattr(type(step), method)]


def apply_shuffle_settings(datapipe: Any, shuffle: bool | None = None) -> Any:
    """Turn every shuffling step on or off. If it is to be on and there is none, one is added at the end."""
    if shuffle is None or not isinstance(datapipe, (IterDataPipe, MapDataPipe)):
        return datapipe
    shufflers = _steps_with("set_shuffle", datapipe)
    for step in shufflers:
        step.set_shuffle(shuffle)
    return datapipe.shuffle() if shuffle and not shufflers else datapipe


def apply_random_seed(datapipe: Any, rng: Generator) -> Any:
    """Give every random step a seed from `rng`, for its next pass."""
    for step in _steps_with("set_seed", datapipe):
        step.set_seed(_draw_seed(rng))
    return datapipe


def apply_sharding(datapipe: Any, num_of_instances: int, instance_id: int) -> Any:
    """Make every `sharding_filter` keep shard `instance_id`."""
    for step in _steps_with("apply_sharding", datapipe):
        step.apply_sharding(num_of_instances, instance_id)
    return datapipe
