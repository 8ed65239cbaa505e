"""The base of all distributions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from evenflame._core.grad_mode import no_grad
from evenflame._core.tensor import Tensor
from evenflame._core.types import Size
from evenflame.distributions import constraints
from evenflame.distributions.utils import lazy_property

__all__ = ["Distribution"]


class Distribution:
    """A batch of probability distributions. A sample has the shape `sample_shape + batch_shape + event_shape`."""

    has_rsample = False
    has_enumerate_support = False
    arg_constraints: Any = {}
    _validate_args = __debug__

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in self.arg_constraints.items() if self._validate_args else ():
            is_derived = name not in vars(self) and isinstance(getattr(type(self), name, None), lazy_property)
            if not is_derived and not constraints.is_dependent(constraint):
                self._require(f"parameter {name}", getattr(self, name), constraint)
        super().__init__()  # A subclass may also be a Module.

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Choose whether distributions check their parameters and samples, which reads their values."""
        if value not in (True, False):
            raise ValueError(f"expected True or False, but got {value!r}.")
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    @property
    def support(self) -> Any:
        raise self._lacks("support")

    @property
    def mean(self) -> Tensor:
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw, with no gradient."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw a sample that is a differentiable function of the parameters."""
        raise self._lacks("rsample")

    def sample_n(self, n: int) -> Tensor:
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Return every possible value, along dimension 0."""
        raise self._lacks("enumerate_support")

    def entropy(self) -> Tensor:
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        """Return the same distribution with its parameters broadcast to a larger batch."""
        larger = self._get_checked_instance(type(self), _instance)
        for name, value in vars(self).items():
            is_stale = name not in self.arg_constraints and isinstance(getattr(type(self), name, None), lazy_property)
            if name not in vars(larger) and not is_stale:  # A subclass's `expand` may have set it already.
                vars(larger)[name] = self._expanded(name, value, Size(batch_shape))
        larger._batch_shape = Size(batch_shape)
        return larger

    def _expanded(self, name: str, value: Any, batch_shape: Size) -> Any:
        """An attribute of the expanded distribution. A parameter's own dimensions follow those of the batch."""
        if isinstance(value, Distribution):
            return value.expand(batch_shape + value.batch_shape[len(self.batch_shape) :])
        if isinstance(value, Tensor) and name in self.arg_constraints:
            return value.expand(batch_shape + value.shape[len(self.batch_shape) :])
        return value

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        """A blank object for a subclass's `expand` to fill."""
        return object.__new__(type(self)) if _instance is None else _instance

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError(f"the value must be a tensor, but got {type(value).__name__}.")
        expected = self._extended_shape()
        pairs = zip(reversed(value.shape), reversed(expected), strict=False)
        if value.shape[value.ndim - len(self.event_shape) :] != self.event_shape or any(
            size != wanted and 1 not in (size, wanted) for size, wanted in pairs
        ):
            raise ValueError(f"a value of shape {list(value.shape)} does not fit samples of shape {list(expected)}.")
        try:
            support = self.support
        except NotImplementedError:
            return
        self._require("the value", value, support)

    def _require(self, what: str, value: Any, constraint: constraints.Constraint | None) -> None:
        if (
            isinstance(value, Tensor)
            and constraint is not None
            and not value.is_meta
            and not constraint.check(value).all()
        ):
            raise ValueError(
                f"{type(self).__name__}: {what} must satisfy {constraint}, but got invalid values:\n{value}"
            )

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}.")

    def __repr__(self) -> str:
        given = [(name, vars(self)[name]) for name in self.arg_constraints if name in vars(self)]
        shown = [f"{name}: {x if not isinstance(x, Tensor) or x.numel() == 1 else x.shape}" for name, x in given]
        return f"{type(self).__name__}({', '.join(shown)})"
