"""Maps from unconstrained numbers to the set that a constraint describes.

`biject_to(constraint)` is one to one and has a Jacobian, as sampling needs. `transform_to(constraint)` may take more
numbers than the set has dimensions, which is cheaper and serves optimization.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions.transforms import (
    AffineTransform,
    CatTransform,
    ComposeTransform,
    CorrCholeskyTransform,
    ExpTransform,
    IndependentTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
    SigmoidTransform,
    SoftmaxTransform,
    StackTransform,
    StickBreakingTransform,
    Transform,
    identity_transform,
)

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]


class ConstraintRegistry:
    """Gives a transform for each registered class of constraint."""

    def __init__(self) -> None:
        self._registry: dict[type, Callable[[Any], Transform]] = {}

    def register(self, constraint: Any, factory: Any = None) -> Any:
        """Register, or decorate, a function from a constraint of this one's class to its transform."""
        if factory is None:
            return functools.partial(self.register, constraint)
        kind = constraint if isinstance(constraint, type) else type(constraint)
        if not issubclass(kind, constraints.Constraint):
            raise TypeError(f"expected a Constraint or a subclass of it, but got {constraint}.")
        self._registry[kind] = factory
        return factory

    def __call__(self, constraint: constraints.Constraint) -> Transform:
        if type(constraint) not in self._registry:
            raise NotImplementedError(f"Cannot transform {type(constraint).__name__} constraints")
        return self._registry[type(constraint)](constraint)


def _to_half_line(bound: Tensor | float, direction: int) -> Transform:
    return ComposeTransform([ExpTransform(), AffineTransform(bound, direction)])


def _to_interval(constraint: Any) -> Transform:
    low, high = constraint.lower_bound, constraint.upper_bound
    if not isinstance(low, Tensor) and not isinstance(high, Tensor) and (low, high) == (0, 1):
        return SigmoidTransform()
    return ComposeTransform([SigmoidTransform(), AffineTransform(low, high - low)])


def _with_shared_rules() -> ConstraintRegistry:
    to = ConstraintRegistry()
    to.register(constraints.real, lambda _: identity_transform)
    to.register(constraints.greater_than, lambda c: _to_half_line(c.lower_bound, 1))
    to.register(constraints.greater_than_eq, lambda c: _to_half_line(c.lower_bound, 1))
    to.register(constraints.less_than, lambda c: _to_half_line(c.upper_bound, -1))
    to.register(constraints.interval, _to_interval)
    to.register(constraints.half_open_interval, _to_interval)
    to.register(constraints.corr_cholesky, lambda _: CorrCholeskyTransform())
    to.register(
        constraints.independent, lambda c: IndependentTransform(to(c.base_constraint), c.reinterpreted_batch_ndims)
    )
    to.register(constraints.cat, lambda c: CatTransform([to(part) for part in c.cseq], c.dim, c.lengths))
    to.register(constraints.stack, lambda c: StackTransform([to(part) for part in c.cseq], c.dim))
    return to


biject_to, transform_to = _with_shared_rules(), _with_shared_rules()
biject_to.register(constraints.simplex, lambda _: StickBreakingTransform())
transform_to.register(constraints.simplex, lambda _: SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda _: LowerCholeskyTransform())
transform_to.register(constraints.positive_definite, lambda _: PositiveDefiniteTransform())
transform_to.register(constraints.positive_semidefinite, lambda _: PositiveDefiniteTransform())
