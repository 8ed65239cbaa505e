"""The one pytree: what is registered there is a container everywhere."""

import collections
import dataclasses

import pytest

import evenflame as ef
from evenflame._core import pytree


class Interval:
    def __init__(self, low, high, unit):
        self.low, self.high, self.unit = low, high, unit


pytree.register_pytree_node(Interval, lambda x: ((x.low, x.high), x.unit), lambda ends, unit: Interval(*ends, unit))


@dataclasses.dataclass
class Batch:
    x: ef.Tensor
    name: str


def widened(interval):
    return Interval(interval.low - 1, interval.high * interval.high, interval.unit)


def test_a_registered_class_passes_through_compile_export_and_grad():
    given = Interval(ef.tensor([1.0]), ef.tensor([3.0]), "m")
    compiled = ef.compile(widened)
    for result in [*(compiled(given) for _ in range(6)), ef.export.export(widened, (given,))(given)]:
        assert (type(result), result.low.item(), result.high.item(), result.unit) == (Interval, 0, 9, "m")
    gradient = ef.func.grad(lambda x: widened(x).high.sum())(given)
    assert (gradient.low.item(), gradient.high.item(), gradient.unit) == (0, 6, "m")


def test_a_class_is_registered_once():
    with pytest.raises(ValueError, match="already registered"):
        pytree.register_pytree_node(Interval, None, None)


def test_only_the_tensor_functions_open_unregistered_containers():
    x = ef.ones(1)
    tree = [Batch(x, "a"), collections.UserDict(y=x)]
    assert pytree.tree_leaves(tree) == tree
    spec = pytree.flatten(tree, tensors := [])
    assert len(tensors) == 2 and list(pytree.tensor_paths(spec, "in")) == ["in_0_x", "in_1_y"]
    assert pytree.rebuild(spec, iter([1, 2])) == [Batch(1, "a"), {"y": 2}]
    assert pytree.map_tensors(ef.numel, [*tree, print]) == [Batch(1, "a"), {"y": 1}, print]


def test_a_prefix_stands_for_whole_branches():
    assert pytree.broadcast_prefix([0, {"b": 1, "a": None}], ((7, 7), {"a": [7], "b": 7})) == [0, 0, None, 1]
    with pytest.raises(ValueError, match="another length"):
        pytree.broadcast_prefix((0,), (7, 7))
