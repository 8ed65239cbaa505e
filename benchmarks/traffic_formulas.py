"""The formulas of docs/distributed.md: the bytes that a rank sends in one step, on average over `n` ranks."""

from fractions import Fraction

BLOCK, GROUP, FLOAT = 256, 4096, 4


def gather(n, size):
    return Fraction(size * (n - 1), n)


def all_reduce(n, size):
    return 2 * gather(n, size)


def ordered_sum(n, terms, result, operands, is_gathered):
    """A product whose `terms` are cut evenly, into a number for each rank that is a power of two."""
    smaller, larger = sorted(operands)
    recut, afterwards = gather(n, smaller) + gather(n, larger) / n, is_gathered * gather(n, result)
    m = min(n, max(1, GROUP * n // terms))
    if terms // n < BLOCK or recut <= (branches := gather(m, result) + gather(n, result) / m):
        return recut + afterwards
    return result if n == m == 2 else branches + afterwards


def weight_gradient(n, rows, width, is_gathered):
    return ordered_sum(n, rows * n, FLOAT * width * width, [FLOAT * rows * n * width] * 2, is_gathered)


def shard_batch(n, rows, width):
    """A square Linear, with `rows` on each rank."""
    return weight_gradient(n, rows, width, is_gathered=True)


def fully_shard(n, rows, width):
    return weight_gradient(n, rows, width, is_gathered=False) + 2 * gather(n, FLOAT * width * width)


def tensor_parallel(n, rows, width, hidden):
    """A Colwise and a Rowwise Linear, on `rows` in all."""
    operands = FLOAT * rows * hidden, FLOAT * width * hidden
    return 2 * ordered_sum(n, hidden, FLOAT * rows * width, operands, is_gathered=True)


def relayed(n, terms, result):
    """What crosses links one after another, for a sum that is gathered, if its `terms` make one group."""
    assert BLOCK * n <= terms <= GROUP
    return 2 * result if n == 2 else (n - 1) * result + 2 * gather(n, result)
