"""Automatic differentiation."""

from collections.abc import Callable as _Callable

from evenflame._core.differentiate import backward
from evenflame._core.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from evenflame._core.modes import modes as _modes
from evenflame._core.tensor import Tensor as _Tensor
from evenflame.autograd import forward_ad, function, functional, graph, profiler, profiler_util
from evenflame.autograd._grad import grad
from evenflame.autograd.anomaly_mode import detect_anomaly, set_detect_anomaly
from evenflame.autograd.function import Function
from evenflame.autograd.gradcheck import GradcheckError, gradcheck, gradgradcheck

__all__ = [
    "Function",
    "GradcheckError",
    "Variable",
    "backward",
    "enable_grad",
    "detect_anomaly",
    "forward_ad",
    "function",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "no_grad",
    "profiler",
    "profiler_util",
    "set_detect_anomaly",
    "set_grad_enabled",
]


def _profiler_enabled() -> bool:
    return _modes.profiler is not None


class _VariableType(type):
    def __call__(cls, data: _Tensor, requires_grad: bool = False) -> _Tensor:
        return data.detach().requires_grad_(requires_grad)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Tensor)


class _Engine:
    def queue_callback(self, callback: _Callable[[], object]) -> None:
        """Call `callback()` when the running backward pass has finished."""
        queue = _modes.final_callbacks if _modes.after_backward is None else _modes.after_backward
        if queue is None:
            raise RuntimeError("queue_callback: a callback can be queued only during a backward pass.")
        queue.append(callback)


class Variable(metaclass=_VariableType):
    """The older spelling of `data.detach().requires_grad_(requires_grad)`."""

    _execution_engine = _Engine()
