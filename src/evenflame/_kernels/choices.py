"""Random permutations, and random choices by weight."""

from __future__ import annotations

from evenflame._codegen.builder import (
    F64,
    I64,
    U64,
    Buffer,
    Plan,
    Pointer,
    Value,
    Variable,
    fail,
    kernel,
    loop,
    repeat_while,
    scratch,
    select,
    tasks,
    when,
)
from evenflame._kernels.copy import contiguous
from evenflame._kernels.distributions import below, unit
from evenflame._kernels.epilogue import NO_EPILOGUE
from evenflame._kernels.functions.floats import INFINITY
from evenflame._kernels.philox import Draw
from evenflame._kernels.sampling import sample

_LAST_RESORT = 1e-300
"""Without replacement, what a weight of zero counts as: it is chosen only when nothing else is left."""

_FAULTS = (
    "multinomial: the probability tensor contains either `inf`, `nan` or an element < 0.",
    "multinomial: invalid distribution, whose probabilities do not have a positive and finite sum.",
)


def _words(plan: Plan, draw: Draw, shape: tuple[int, ...]) -> Buffer:
    words = plan.temporary(U64, shape)
    sample(plan, draw, U64, NO_EPILOGUE, words)
    return words


@kernel
def _shuffle(words: Pointer, out: Pointer, count: Value) -> None:
    """Fisher and Yates's shuffle, inside out."""
    for index in loop(count):
        other = below(words[index], index + 1).to(I64)
        out[index] = out[other]
        out[other] = index


def permutation(plan: Plan, draw: Draw, out: Buffer) -> None:
    plan.launch(_shuffle(_words(plan, draw, out.shape), out, out.numel), cost=20 * out.numel)


def _plant_tree(weights: Pointer, tree: Pointer, count: Value, zero: float) -> None:
    """Node n is the sum of nodes 2 n and 2 n + 1, and the weights are the nodes from `count` on."""
    has_weight = Variable(False)
    for index in loop(count):
        weight = weights[index].to(F64)
        with when(~((weight >= 0) & (weight < INFINITY))):
            fail(0)
        has_weight.value |= weight > 0
        tree[count + index] = select(weight > 0, weight, zero)
    for back in loop(1, count):
        _add_children(tree, count - back)
    with when(~has_weight.value | (tree[1] == INFINITY)):
        fail(1)


def _add_children(tree: Pointer, node: Value) -> None:
    tree[node] = tree[2 * node] + tree[2 * node + 1]


def _leaf_at(tree: Pointer, count: Value, fraction: Value) -> Value:
    node, rest = Variable(1), Variable(fraction * tree[1])
    with repeat_while(lambda: node.value < count):
        left, right = tree[2 * node.value], tree[2 * node.value + 1]
        goes_right = (rest.value >= left) & (right > 0)
        node.value, rest.value = 2 * node.value + goes_right.to(I64), select(goes_right, rest.value - left, rest.value)
    return node.value


def _remove(tree: Pointer, leaf: Value) -> None:
    tree[leaf] = 0
    node = Variable(leaf)
    with repeat_while(lambda: node.value > 1):
        node.value >>= 1
        _add_children(tree, node.value)


@kernel
def _choose(weights: Pointer, words: Pointer, out: Pointer, count: Value, picks: Value, *, replaces: bool) -> None:
    tree = scratch(F64)
    for row in tasks():
        _plant_tree(weights + row * count, tree, count, 0 if replaces else _LAST_RESORT)
        for pick in loop(row * picks, (row + 1) * picks):
            leaf = _leaf_at(tree, count, unit(words[pick]))
            out[pick] = leaf - count
            if not replaces:
                _remove(tree, leaf)


def choose(plan: Plan, draw: Draw, weights: Buffer, out: Buffer, replaces: bool) -> None:
    """Fill each row of a contiguous `out` with indices into that row of `weights`."""
    count, picks = weights.shape[-1], out.shape[-1]
    plan.launch(
        _choose(contiguous(plan, weights), _words(plan, draw, out.shape), out, count, picks, replaces=replaces),
        tasks=out.numel // picks,
        cost=5 * count + 20 * picks * count.bit_length(),
        scratch=2 * count * F64.size,
        error=lambda fault: RuntimeError(_FAULTS[fault]),
    )
