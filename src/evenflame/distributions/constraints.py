"""Sets of valid values. `check(value)` says which events of `value` belong."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor

__all__ = [
    "Constraint", "boolean", "cat", "dependent", "dependent_property", "greater_than", "greater_than_eq",
    "half_open_interval", "independent", "integer_interval", "interval", "is_dependent", "less_than",
    "lower_cholesky", "lower_triangular", "multinomial", "nonnegative", "nonnegative_integer", "one_hot", "positive",
    "positive_definite", "positive_integer", "positive_semidefinite", "real", "real_vector", "simplex", "square",
    "stack", "symmetric", "unit_interval",
]  # fmt: skip


class Constraint:
    """`event_dim` counts the last dimensions that make one event, which `check` reduces."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__.lstrip('_')}({fields})"


class _Named(Constraint):
    def __init__(self, name: str, test: Callable[[Tensor], Tensor], event_dim: int = 0, discrete: bool = False) -> None:
        self._name, self._test, self.event_dim, self.is_discrete = name, test, event_dim, discrete

    def check(self, value: Tensor) -> Tensor:
        return self._test(value)

    def __reduce__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return self._name.title().replace("_", "") + "()"


class _Dependent(Constraint):
    """A set that depends on a distribution's parameters, and so is known only for an instance."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, **traits: Any) -> _Dependent:
        return _Dependent(**{"is_discrete": self.is_discrete, "event_dim": self.event_dim, **traits})

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("a dependent constraint cannot be checked without its distribution.")


class dependent_property(property, _Dependent):
    """A property on an instance, and a dependent constraint on the class."""

    def __init__(self, fn: Any = None, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        property.__init__(self, fn)
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, fn: Any) -> dependent_property:  # type: ignore[override]
        return dependent_property(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: Constraint) -> bool:
    return isinstance(constraint, _Dependent)


class independent(Constraint):
    """`base_constraint`, with more dimensions counted as part of one event."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(f"expected at least {self.event_dim} dimensions, but got {value.ndim}.")
        holds = self.base_constraint.check(value)
        for _ in range(self.reinterpreted_batch_ndims):
            holds = holds.all(-1)
        return holds


class greater_than(Constraint):
    def __init__(self, lower_bound: Tensor | float) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class greater_than_eq(greater_than):
    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class less_than(Constraint):
    def __init__(self, upper_bound: Tensor | float) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class interval(Constraint):
    def __init__(self, lower_bound: Tensor | float, upper_bound: Tensor | float) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class half_open_interval(interval):
    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class integer_interval(interval):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return _is_whole(value) & super().check(value)


class multinomial(Constraint):
    """Vectors of counts that total at most `upper_bound`."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: int) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class _Joined(Constraint):
    def __init__(self, cseq: Iterable[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.is_discrete = any(part.is_discrete for part in self.cseq)
        self.event_dim = max(part.event_dim for part in self.cseq)


class cat(_Joined):
    """One constraint for each run of `lengths` along `dim`."""

    def __init__(self, cseq: Iterable[Constraint], dim: int = 0, lengths: Sequence[int] | None = None) -> None:
        super().__init__(cseq, dim)
        self.lengths = list(lengths or [1] * len(self.cseq))

    def check(self, value: Tensor) -> Tensor:
        pieces = zip(self.cseq, value.split(self.lengths, self.dim), strict=True)
        return ops.cat([part.check(piece) for part, piece in pieces], self.dim)


class stack(_Joined):
    """One constraint for each index along `dim`."""

    def check(self, value: Tensor) -> Tensor:
        pieces = zip(self.cseq, value.unbind(self.dim), strict=True)
        return ops.stack([part.check(piece) for part, piece in pieces], self.dim)


def _is_whole(x: Tensor) -> Tensor:
    return x % 1 == 0


def _is_square(x: Tensor) -> Tensor:
    return ops.full(x.shape[:-2], x.shape[-2] == x.shape[-1], device=x.device)


def _is_lower(x: Tensor) -> Tensor:
    return (x == x.tril()).all((-2, -1))


def _is_symmetric(x: Tensor) -> Tensor:
    return ops.isclose(x, x.mT, atol=1e-6).all((-2, -1)) if x.shape[-2] == x.shape[-1] else _is_square(x)


def _is_definite(x: Tensor) -> Tensor:
    from evenflame import linalg

    return holds & (linalg.cholesky_ex(x.detach()).info == 0) if (holds := _is_symmetric(x)).any() else holds


def _is_semidefinite(x: Tensor) -> Tensor:
    from evenflame import linalg

    return holds & (linalg.eigvalsh(x.detach()) >= 0).all(-1) if (holds := _is_symmetric(x)).any() else holds


dependent = _Dependent()
real = _Named("real", lambda x: x == x)
real_vector = independent(real, 1)
positive, nonnegative, unit_interval = greater_than(0.0), greater_than_eq(0.0), interval(0.0, 1.0)
boolean = _Named("boolean", lambda x: (x == 0) | (x == 1), discrete=True)
nonnegative_integer = _Named("nonnegative_integer", lambda x: _is_whole(x) & (x >= 0), discrete=True)
positive_integer = _Named("positive_integer", lambda x: _is_whole(x) & (x >= 1), discrete=True)
one_hot = _Named("one_hot", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), 1, discrete=True)
simplex = _Named("simplex", lambda x: (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < 1e-6), 1)
square = _Named("square", _is_square, 2)
symmetric = _Named("symmetric", _is_symmetric, 2)
lower_triangular = _Named("lower_triangular", _is_lower, 2)
lower_cholesky = _Named("lower_cholesky", lambda x: _is_lower(x) & (x.diagonal(0, -2, -1) > 0).all(-1), 2)
positive_definite = _Named("positive_definite", _is_definite, 2)
positive_semidefinite = _Named("positive_semidefinite", _is_semidefinite, 2)
