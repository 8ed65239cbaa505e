"""Einstein summation. Operands join from left to right, and each label is summed as soon as nothing later needs it."""

from __future__ import annotations

import functools
import operator
import string
from collections.abc import Sequence
from typing import Any

from evenflame._core.operators import function
from evenflame._core.tensor import Tensor
from evenflame._ops.products.contractions import contract
from evenflame._ops.products.matrices import check_tensors

Labels = tuple[str | int, ...]
"""A letter for each dimension or, for one under an ellipsis, its negative place counting from the right."""

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _labels(term: str, hidden: int) -> Labels:
    before, dots, after = term.partition("...")
    if odd := [letter for letter in before + after if letter not in _LETTERS]:
        raise RuntimeError(f"einsum: subscripts are letters and at most one '...', but {term!r} has {odd[0]!r}.")
    return (*before, *range(-hidden if dots else 0, 0), *after)


@functools.lru_cache(maxsize=1024)
def _parse(equation: str, ranks: tuple[int, ...]) -> tuple[list[Labels], Labels]:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(ranks):
        raise RuntimeError(f"einsum: {equation!r} names {len(terms)} operands, but {len(ranks)} were given.")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    inputs = list(map(_labels, terms, hidden))
    for at, (labels, rank) in enumerate(zip(inputs, ranks, strict=True)):
        if len(labels) != rank:
            raise RuntimeError(f"einsum: subscripts {terms[at]!r} do not fit the {rank} dimensions of operand {at}.")
    if not arrow:
        wanted = "..." + "".join(letter for letter in _LETTERS if given.count(letter) == 1)
    output = _labels(wanted, max(hidden))
    for label in output:
        if output.count(label) > 1 or not any(label in labels for labels in inputs):
            raise RuntimeError(f"einsum: output subscript {label} must appear once there, and in some operand.")
    return inputs, output


def _term_of(sublist: Sequence[Any]) -> str:
    if any(x is not Ellipsis and not 0 <= operator.index(x) < len(_LETTERS) for x in sublist):
        raise ValueError(f"einsum: subscripts must be from 0 to {len(_LETTERS) - 1}, but got {list(sublist)}.")
    return "".join("..." if x is Ellipsis else _LETTERS[x] for x in sublist)


def _read_arguments(arguments: Sequence[Any]) -> tuple[str, Sequence[Tensor]]:
    if len(arguments) < 2:
        raise ValueError("einsum: expected an equation and operands, or operands that each have a list of subscripts.")
    if isinstance(arguments[0], Tensor):
        output = "->" + _term_of(arguments[-1]) if len(arguments) % 2 else ""
        return ",".join(map(_term_of, arguments[1::2])) + output, arguments[:-1:2]
    equation, *operands = arguments
    return equation, operands[0] if len(operands) == 1 and isinstance(operands[0], (list, tuple)) else operands


def _sizes(operands: Sequence[Tensor], inputs: Sequence[Labels]) -> dict[str | int, int]:
    sizes: dict[str | int, int] = {}
    for at, (x, labels) in enumerate(zip(operands, inputs, strict=True)):
        for label, size in zip(labels, x.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            if size not in (1, sizes[label]) or size != x.shape[labels.index(label)]:
                raise RuntimeError(
                    f"einsum: subscript {label if isinstance(label, str) else '...'} has size {size} in operand "
                    f"{at} of shape {list(x.shape)}, which does not fit the size that it has before."
                )
    return sizes


def _simplified(x: Tensor, labels: Labels, needed: set[str | int]) -> tuple[Tensor, Labels]:
    """Take the diagonal of a repeated label, and sum over those that are not needed."""
    while repeats := [(labels.index(label), dim) for dim, label in enumerate(labels) if label in labels[:dim]]:
        pair = repeats[0]
        x = x.diagonal(0, *pair)
        labels = (*(label for dim, label in enumerate(labels) if dim not in pair), labels[pair[0]])
    if spare := [dim for dim, label in enumerate(labels) if label not in needed]:
        x = x.sum(spare)
    return x, tuple(label for label in labels if label in needed)


def _stretched(x: Tensor, labels: Labels, sizes: dict[str | int, int]) -> Tensor:
    shape = tuple(sizes.get(label, size) for label, size in zip(labels, x.shape, strict=True))
    return x if shape == x.shape else x.expand(shape)


@function
def einsum(*args: Any) -> Tensor:
    """Sum products as an equation such as "bij,bjk->bik" says, or as `operand, subscripts, ..., [output]` do.

    Example:
        >>> ef.einsum("bqd,bkd->bqk", ef.ones(2, 5, 8), ef.ones(2, 7, 8)).shape
        torch.Size([2, 5, 7])
        >>> ef.einsum("ii", ef.eye(3))
        tensor(3.)
    """
    equation, operands = _read_arguments(args)
    check_tensors("einsum", *operands)
    inputs, output = _parse(equation, tuple(x.ndim for x in operands))
    sizes = _sizes(operands, inputs)
    result, labels = _simplified(operands[0], inputs[0], set(output).union(*inputs[1:]))
    for at in range(1, len(operands)):
        needed = set(output).union(*inputs[at + 1 :])
        other, others = _simplified(operands[at], inputs[at], needed.union(labels))
        common = [label for label in labels if label in others]
        summed = {label: sizes[label] for label in common if label not in needed}
        shared = [label for label in common if label in needed]
        pairs = ([(labels.index(label), others.index(label)) for label in group] for group in (summed, shared))
        result = contract(_stretched(result, labels, summed), _stretched(other, others, summed), *pairs)
        labels = (*shared, *(label for label in (*labels, *others) if label not in common))
    return result.permute([labels.index(label) for label in output])
