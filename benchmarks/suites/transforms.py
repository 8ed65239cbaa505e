"""`vmap`, Jacobians and second derivatives."""

import copy
import math
from functools import partial

from benchmarks.workload import Workload


def mlp(t):
    nn = t.nn
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)), (64,)


def cnn(t):
    nn = t.nn
    stages = [nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*stages, nn.Flatten(), nn.Linear(800, 10)), (1, 28, 28)


def per_sample_gradients(build, t):
    model, shape = build(t)
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    x, y = t.randn(256, *shape), t.randint(10, (256,))

    def loss(weights, x, y):
        return t.nn.functional.cross_entropy(t.func.functional_call(model, weights, x[None]), y[None])

    return partial(t.vmap(t.func.grad(loss), (None, 0, 0)), weights, x, y)


def jacobian(t):
    model = t.nn.Sequential(t.nn.Linear(256, 256), t.nn.Tanh(), t.nn.Linear(256, 256)).requires_grad_(False)
    return partial(t.func.jacrev(model), t.randn(256))


def ensemble(t):
    members = [mlp(t)[0].requires_grad_(False) for _ in range(8)]
    base, state, x = copy.deepcopy(members[0]).to("meta"), t.func.stack_module_state(members), t.randn(64, 64)
    return partial(t.vmap(lambda *state: t.func.functional_call(base, state, x)), *state)


def by_autograd(t, solution, points):
    x = points.clone().requires_grad_()
    (first,) = t.autograd.grad(solution(x).sum(), x, create_graph=True)
    return sum(t.autograd.grad(first[:, i].sum(), x, create_graph=True)[0][:, i] for i in range(2))


def by_hessian(t, solution, points):
    return t.vmap(t.func.hessian(solution))(points).diagonal(dim1=1, dim2=2).sum(1)


def poisson_step(laplacian, t):
    """A physics-informed network on 128 points of the unit square."""
    nn = t.nn
    net = nn.Sequential(nn.Linear(2, 24), nn.Tanh(), nn.Linear(24, 24), nn.Tanh(), nn.Linear(24, 1)).double()
    points = t.rand(128, 2).double()
    source = 2 * math.pi**2 * (math.pi * points).sin().prod(1)

    def solution(x):
        return (x * (1 - x)).prod(-1) * net(x).squeeze(-1)

    def step():
        net.zero_grad()
        loss = (laplacian(t, solution, points) + source).square().mean()
        loss.backward()
        return loss

    return step


WORKLOADS = [
    Workload("vmap(grad) of an MLP, 256 samples", partial(per_sample_gradients, mlp), memory=True),
    Workload("vmap(grad) of a CNN, 256 samples", partial(per_sample_gradients, cnn), memory=True),
    Workload("jacrev of an MLP, 256 by 256", jacobian, memory=True),
    Workload("vmap of an ensemble of 8 MLPs", ensemble, memory=True),
    Workload("PINN step by vmap(hessian), float64", partial(poisson_step, by_hessian), target=0.8),
    Workload("PINN step by autograd.grad, float64", partial(poisson_step, by_autograd)),
]
