"""OptimizerInfo, PyTorch's database of optimizers, settings and schedules, as entries that `measure` takes."""

import functools
import types
from typing import Any, NamedTuple

import torch

from tests.opinfo.measure import answer

_STEPS = 6


def _schedule(make, t):
    """OptimizerInfo's function from an optimizer to a schedule, with the schedules of the framework `t`."""
    names = make.__globals__ | {name: getattr(t.optim.lr_scheduler, name) for name in t.optim.lr_scheduler.__all__}
    return types.FunctionType(make.__code__, names, closure=make.__closure__)


class Stepper(NamedTuple):
    name: str
    info: Any

    @property
    def full_name(self):
        return self.name

    def supported_dtypes(self, device):
        return {torch.float32, torch.float64, *[torch.complex64] * self.info.supports_complex}

    def calls(self, dtype):
        settings = [sample.kwargs for sample in self.info.optim_inputs_func(device="cpu", dtype=dtype)]
        scheduled = [(settings[0], at) for at in range(len(self.info.scheduler_inputs))]
        for options, schedules in [*((options, None) for options in settings), *scheduled]:
            yield [torch.randn(shape, dtype=dtype) for shape in ((3, 4), (4, 2), (3, 2))], options, schedules

    def ask(self, t, call):
        (*starts, target), options, schedules = call
        parameters = [t.nn.Parameter(x.clone()) for x in starts]
        options = {name: x.clone() if isinstance(x, t.Tensor) else x for name, x in options.items()}
        optimizer = getattr(t.optim, self.info.name)(parameters, **options)
        makers = [] if schedules is None else self.info.scheduler_inputs[schedules]
        schedules = [_schedule(make, t)(optimizer) for make in makers]

        def closure():
            optimizer.zero_grad()
            loss = sum((x.abs() - 1).square().sum() for x in parameters) / 8
            (loss := loss + (parameters[0] @ parameters[1] - target).abs().square().sum() / 64).backward()
            for x in parameters if self.info.only_supports_sparse_grads else ():
                x.grad = x.grad.to_sparse()
            return loss.detach()

        # One step of LBFGS is many iterations, after which only rounding is left to compare.
        for _ in range(1 if self.info.step_requires_closure else _STEPS):
            loss = optimizer.step(closure)
            for schedule in schedules:
                schedule.step(*[loss] * isinstance(schedule, t.optim.lr_scheduler.ReduceLROnPlateau))
        states = [] if self.info.step_requires_closure else optimizer.state_dict()["state"].values()
        buffers = [answer(t, x) for state in states for item in sorted(state.items()) for x in item]
        return {"value": [answer(t, x) for x in parameters], "state": buffers}


@functools.cache
def entries():
    from torch.testing._internal.common_optimizers import optim_db

    return {f"optim.{info.name}": Stepper(f"optim.{info.name}", info) for info in optim_db}
