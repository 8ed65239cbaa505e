"""Limited-memory BFGS (Nocedal, 1980)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflame._core.grad_mode import enable_grad, no_grad
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.optim._line_search import Trial, strong_wolfe
from evenflame.optim.optimizer import Optimizer, ParamsT

__all__ = ["LBFGS"]

_LEAST_CURVATURE = 1e-10
_MOST_PROBES = 25


class LBFGS(Optimizer):
    """A quasi-Newton method. Each `step` evaluates its closure up to `max_eval` times.

    Args:
        params: the tensors to train, in one group.
        lr: the factor of each step.
        max_iter: the most iterations in one `step`.
        max_eval: the most calls of the closure in one `step`.
        tolerance_grad: stop when no element of the gradient is larger.
        tolerance_change: stop when the loss or the parameters change by less.
        history_size: how many earlier steps shape the next.
        line_search_fn: None or "strong_wolfe".

    Example:
        >>> x = nn.Parameter(ef.zeros(1))
        >>> optimizer = ef.optim.LBFGS([x])
        >>> def closure():
        ...     optimizer.zero_grad()
        ...     (loss := (x - 3).square().sum()).backward()
        ...     return loss
        >>> first_loss = optimizer.step(closure)
        >>> x.detach().round(decimals=3)
        tensor([3.])
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        if not lr >= 0:
            raise ValueError(f"LBFGS: invalid lr {lr!r}, which must not be negative.")
        limits = {"max_iter": max_iter, "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval}
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        super().__init__(
            params, dict(lr=lr, **limits, **tolerances, history_size=history_size, line_search_fn=line_search_fn)
        )
        if len(self.param_groups) != 1:
            raise ValueError("LBFGS treats all parameters as one vector, so it takes only one parameter group.")

    @property
    def _params(self) -> list[Tensor]:
        return self.param_groups[0]["params"]

    @no_grad()
    def step(self, closure: Callable[[], Any]) -> Any:
        """Run up to `max_iter` iterations, and return the loss from before them."""
        group, state = self.param_groups[0], self.state[self._params[0]]
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(f"line_search_fn must be None or 'strong_wolfe', not {group['line_search_fn']!r}.")
        last_evaluation = state.setdefault("func_evals", 0) + group["max_eval"]
        state.setdefault("n_iter", 0)

        def evaluate() -> tuple[Any, Tensor]:
            state["func_evals"] += 1
            loss = enable_grad()(closure)()
            grads = (ops.zeros_like(p) if p.grad is None else p.grad for p in self._params)
            return loss, ops.cat([_as_reals(grad).reshape(-1) for grad in grads])

        first_loss, grad = evaluate()
        loss, smallest = float(first_loss), group["tolerance_change"]
        for remaining in reversed(range(group["max_iter"])):
            if grad.abs().max() <= group["tolerance_grad"]:
                break
            direction = _direction(state, grad, group["history_size"])
            length = float(group["lr"]) * (min(1.0, 1 / grad.abs().sum().item()) if state["n_iter"] == 1 else 1)
            state.update(d=direction, t=length, prev_flat_grad=grad, prev_loss=loss)
            start, reach = Trial(0, loss, grad.dot(direction).item(), grad), direction.abs().max().item()
            if start.slope > -smallest:
                break
            if group["line_search_fn"]:
                length, loss, _, grad = self._search(evaluate, direction, start, length, smallest / reach)
                state["t"] = length
            self._move(direction, length)
            if remaining and not group["line_search_fn"]:
                loss, grad = evaluate()
                loss = float(loss)
            if (
                state["func_evals"] >= last_evaluation
                or length * reach <= smallest
                or abs(loss - start.loss) < smallest
            ):
                break
        return first_loss

    def _move(self, direction: Tensor, length: float) -> None:
        parameters = [*map(_as_reals, self._params)]
        for parameter, part in zip(parameters, direction.split([p.numel() for p in parameters]), strict=True):
            parameter.add_(part.view_as(parameter), alpha=length)

    def _search(
        self, evaluate: Callable[[], Any], direction: Tensor, start: Trial, length: float, resolution: float
    ) -> Trial:
        origins = [parameter.clone() for parameter in self._params]

        def probe(length: float) -> Trial:
            self._move(direction, length)
            loss, grad = evaluate()
            for parameter, origin in zip(self._params, origins, strict=True):
                parameter.copy_(origin)
            return Trial(length, float(loss), grad.dot(direction).item(), grad)

        return strong_wolfe(probe, start, length, resolution, _MOST_PROBES)


def _as_reals(x: Tensor) -> Tensor:
    return ops.view_as_real(x) if x.is_complex() else x


def _direction(state: dict[str, Any], grad: Tensor, history_size: int) -> Tensor:
    """Remember the last move, and apply the estimated inverse Hessian to `-grad`."""
    state["n_iter"] += 1
    if state["n_iter"] == 1:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        return -grad
    change, move = grad - state["prev_flat_grad"], state["d"] * state["t"]
    if (curvature := change.dot(move).item()) > _LEAST_CURVATURE:
        for name, newest in (("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature)):
            state[name] = [*state[name], newest][-history_size:]
        state["H_diag"] = curvature / change.dot(change).item()
    history = list(zip(state["old_dirs"], state["old_stps"], map(float, state["ro"]), strict=True))
    direction, weights = -grad, []
    for change, move, scale in reversed(history):
        weights.append(move.dot(direction).item() * scale)
        direction.sub_(change, alpha=weights[-1])
    direction *= state["H_diag"]
    for change, move, scale in history:
        direction.add_(move, alpha=weights.pop() - change.dot(direction).item() * scale)
    return direction
