"""Tensors whose elements are drawn independently."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import index
from typing import Any, Unpack

from evenflame._core import devices, dtypes
from evenflame._core.dtypes import dtype as DType
from evenflame._core.generator import Generator, next_draw
from evenflame._core.limits import finfo
from evenflame._core.operators import function, method, operator, ops
from evenflame._core.shapes import as_sizes, broadcast_shape
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType, common_dtype
from evenflame._ops.factories import Options, finished, like_type, new_type, sized_factory_doc
from evenflame._ops.outputs import computed_into
from evenflame._ops.pointwise import Pointwise
from evenflame._ops.random.primitives import Sample

_LAWS_OF_WHOLE_NUMBERS = ("integer", "bernoulli", "geometric")
_INT64_MAX = (1 << 63) - 1


def _drawn(
    law: str, type: TensorType, generator: Generator | None, *parameters: Tensor | float, out: Tensor | None = None
) -> Tensor:
    if not type.dtype._has_gradient and law not in _LAWS_OF_WHOLE_NUMBERS:
        raise NotImplementedError(f"the {law} distribution needs a floating-point dtype, but got {type.dtype}.")
    return Sample(law, type)(*parameters, *next_draw(generator), out=out)


def _overwrite(target: Tensor, law: str, generator: Generator | None, *parameters: Tensor | float) -> Tensor:
    type = target._type.in_format(devices.preserve_format)
    if target._may_be_saved(()):
        return target.copy_(_drawn(law, type, generator, *parameters))
    return _drawn(law, type, generator, *parameters, out=target)


def _require(holds: Tensor | bool, name: str, rule: str, given: Any) -> None:
    if isinstance(holds, Tensor):
        ops._assert_async(holds, f"{name}: {rule}, in every element.")
    elif not holds:
        raise RuntimeError(f"{name}: {rule}, but got {given}.")


def _real(parameter: Tensor | float) -> Tensor | float:
    if not isinstance(parameter, Tensor):
        return float(parameter)
    if not parameter.is_floating_point():
        raise NotImplementedError(f"a distribution's parameters must be floating-point, but got {parameter.dtype}.")
    return parameter


def _publish_standard(name: str, law: str, what: str) -> None:
    def plain(
        *sizes: Any,
        size: Sequence[int] | None = None,
        generator: Generator | None = None,
        out: Tensor | None = None,
        **options: Unpack[Options],
    ) -> Tensor:
        if out is not None:
            return computed_into(out, plain, *sizes, size=size, generator=generator, **options)
        return finished(_drawn(law, new_type(as_sizes(sizes, size), options), generator, 0.0, 1.0), options)

    def like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
        return finished(_drawn(law, like_type(input, options), generator, 0.0, 1.0), options)

    plain.__doc__ = sized_factory_doc(name, f"Return a tensor of the given shape, {what}.")
    like.__doc__ = f"Return a tensor with `input`'s shape, dtype and layout, {what}."
    operator(name=name, method=False)(plain)
    operator(name=f"{name}_like", method=False)(like)


_publish_standard("rand", "uniform", "uniform on [0, 1)")
_publish_standard("randn", "normal", "from the standard normal distribution")


def largest_whole(dtype: DType) -> int:
    """Up to which `dtype` holds every whole number."""
    return int(2 / finfo(dtype).eps) if dtype.is_floating_point else min(int(dtype._scalar.highest), _INT64_MAX)


def _first_and_last(name: str, low: Any, high: Any, dtype: DType) -> tuple[int, int]:
    first, last = index(low), index(high) - 1
    _require(first <= last, name, "the lower bound must be below the upper one", f"{low} and {high}")
    limit = min(int(finfo(dtype).max), _INT64_MAX) if dtype.is_floating_point else largest_whole(dtype)
    fits = (-limit - 1 if dtype.is_signed else 0) <= first and last <= limit
    _require(fits, name, f"the bounds must fit {dtype}", f"{low} and {high}")
    return first, last


@function
def randint(
    low: Any = None,
    high: Any = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return whole numbers from `low`, which may be left out and is then 0, up to but not including `high`.

    Args:
        size: the shape.
        generator: where the random numbers come from, by default the global one.
        options: `dtype`, `device` and `requires_grad`.

    Example:
        >>> rolls = ef.randint(1, 7, (1000,))
        >>> rolls.unique()
        tensor([1, 2, 3, 4, 5, 6])
    """
    if out is not None:
        return computed_into(out, randint, low, high, size, generator=generator, **options)
    given = [x for x in (low, high, size) if x is not None]
    if len(given) < 2 or not isinstance(given[-1], (tuple, list)):
        raise TypeError("randint takes (high, size) or (low, high, size), where size is a tuple.")
    low, high, shape = (0, *given)[-3:]
    type = new_type(as_sizes([shape]), options, dtypes.int64)
    return finished(_drawn("integer", type, generator, *_first_and_last("randint", low, high, type.dtype)), options)


@function
def randint_like(
    input: Tensor, low: Any = 0, high: Any = None, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Return `randint` with `input`'s shape, dtype and layout."""
    low, high = (0, low) if high is None else (low, high)
    type = like_type(input, options)
    bounds = _first_and_last("randint_like", low, high, type.dtype)
    return finished(_drawn("integer", type, generator, *bounds), options)


@method
def random_(self: Tensor, *bounds: int | None, generator: Generator | None = None, **named: int | None) -> Tensor:
    """Fill with whole numbers: `random_(from, to)`, `random_(to)`, or from 0 as far as the dtype is exact."""
    if named.keys() - {"from", "to"} or len(bounds) + len(named) > 2:
        raise TypeError("random_ takes (), (to) or (from, to), and a generator.")
    low, high = (0, *(bounds + tuple(named[key] for key in sorted(named)) or (None,)))[-2:]
    high = largest_whole(self.dtype) + 1 if high is None else high
    return _overwrite(self, "integer", generator, *_first_and_last("random_", low, high, self.dtype))


@method
def uniform_(
    self: Tensor, low: float = 0, /, to: float = 1, *, generator: Generator | None = None, **named: float
) -> Tensor:
    """Fill with numbers uniform on [low, to). `low` may be given as `from`."""
    low, high = float(named.pop("from", low)), float(to)
    if named:
        raise TypeError(f"uniform_: unexpected arguments {sorted(named)}.")
    widest = finfo(self.dtype).max if self.is_floating_point() else math.inf
    _require(0 <= high - low <= widest, "uniform_", "the range must be finite and not reversed", f"[{low}, {high})")
    return _overwrite(self, "uniform", generator, low, high)


@method
def normal_(self: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill from the normal distribution."""
    _require(std >= 0, "normal_", "std must not be negative", std)
    return _overwrite(self, "normal", generator, float(mean), float(std))


@function
def normal(
    mean: Tensor | float,
    std: Tensor | float = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return normal numbers, in the shape of `mean` and `std`, or of `size` if both are numbers.

    Args:
        mean: a number or a tensor.
        std: a number or a tensor, not negative.
        generator: where the random numbers come from, by default the global one.

    Example:
        >>> ef.normal(0.0, 1.0, (2, 3)).shape
        torch.Size([2, 3])
        >>> ef.normal(ef.zeros(4), 0.1).shape
        torch.Size([4])
    """
    if out is not None and size is not None:
        return computed_into(out, normal, mean, std, size, generator=generator, **options)
    if out is not None:
        return out._receive("normal", normal(mean, std, generator=generator, **options), resize=True)
    tensors = [x._type for x in (mean, std) if isinstance(x, Tensor)]
    if bool(tensors) == (size is not None) or (tensors and options):
        raise TypeError("normal takes a size and a factory's options when mean and std are numbers, and only then.")
    if size is None:
        type = tensors[0].new(broadcast_shape("normal", *(x.shape for x in tensors)), common_dtype(*tensors))
    else:
        type = new_type(as_sizes([size]), options)
    _require(std >= 0, "normal", "std must not be negative", std)
    return finished(_drawn("normal", type, generator, _real(mean), _real(std)), options)


@method
def log_normal_(self: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None) -> Tensor:
    """Fill with numbers whose logarithms are normal, with this mean and standard deviation."""
    _require(std > 0, "log_normal_", "std must be positive", std)
    return _overwrite(self, "log_normal", generator, float(mean), float(std))


@method
def exponential_(self: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill from the exponential distribution with mean `1 / lambd`."""
    _require(lambd > 0, "exponential_", "lambd must be positive", lambd)
    return _overwrite(self, "exponential", generator, float(lambd))


@method
def cauchy_(self: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill from the Cauchy distribution."""
    _require(sigma > 0, "cauchy_", "sigma must be positive", sigma)
    return _overwrite(self, "cauchy", generator, float(median), float(sigma))


@method
def geometric_(self: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials up to and including the first success, which has probability `p`."""
    _require(0 < p < 1, "geometric_", "p must lie strictly between 0 and 1", p)
    return _overwrite(self, "geometric", generator, float(p))


def _probability(p: Tensor | float) -> Tensor | float:
    _require((p >= 0) & (p <= 1), "bernoulli", "a probability must lie between 0 and 1", p)
    return _real(p)


@operator
def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Generator | None = None, out: Tensor | None = None
) -> Tensor:
    """Return 1 with probability `input`, or `p` if that is given, and otherwise 0. `out` may have any real dtype."""
    result = _drawn("bernoulli", input._type.new(), generator, _probability(input if p is None else p))
    return result if out is None else out._receive("bernoulli", result.to(out.dtype), resize=True)


@method
def bernoulli_(self: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with 1 with probability `p`, and otherwise 0."""
    return _overwrite(self, "bernoulli", generator, _probability(p))


@function
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Return counts from the Poisson distributions whose means are `input`."""
    _require(input >= 0, "poisson", "a rate must not be negative", input)
    return _drawn("poisson", input._type.new(), generator, input)


@function
def _standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Return numbers from the gamma distributions whose shapes are `input`, and whose scale is 1."""
    sample = _drawn("gamma", input._type.new(), generator, input)
    return _GAMMA_SAMPLE(sample, input) if input._may_be_differentiated() else sample


def _gamma_slope(grad: Tensor, shape: Tensor, result: Tensor) -> Tensor:
    """How a sample moves with the shape while its quantile stays, by a central difference in its nearer tail."""
    a, x = shape.double(), result.double()
    step = 1e-5 * a.minimum(a.sqrt())
    lower, upper = (tail(a + step, x) - tail(a - step, x) for tail in (ops.igamma, ops.igammac))
    return grad * ops.where(x < a, -lower, upper) / (2 * step) * (a.lgamma() + x - (a - 1) * x.log()).exp()


_GAMMA_SAMPLE = Pointwise("gamma_sample", lambda sample, shape: sample, None, _gamma_slope)


@function
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """Return the number of successes in `count` trials, each of probability `prob`."""
    type = count._type.new(broadcast_shape("binomial", count.shape, prob.shape))
    return _drawn("binomial", type, generator, _real(count), _probability(prob))
