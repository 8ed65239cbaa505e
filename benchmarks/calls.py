"""The calls that suites time, for any framework `t` with PyTorch's API."""

import importlib

from benchmarks.same_inputs import shared_randomness

FLOAT_BYTES = 4


def on(framework, setup):
    """A second way to run a framework, as a peer."""

    def peer_setup(threads):
        t = importlib.import_module(framework)
        t.set_num_threads(threads)
        with shared_randomness(t):
            return setup(t)

    return peer_setup


def forward(run, *shape):
    """The setup of `run(t, x)` on random values."""

    def setup(t):
        x = t.randn(*shape)
        return lambda: run(t, x)

    return setup


def both_ways(t, run, *leaves):
    """The forward pass, and the gradient of every leaf."""
    for leaf in leaves:
        leaf.requires_grad_()
    upstream = t.randn(run().shape)
    return lambda: t.autograd.grad(run(), leaves, upstream)


def forward_and_backward(run, *shape):
    """The setup of `run(t, x)` on random values, and of its gradient."""

    def setup(t):
        x = t.randn(*shape)
        return both_ways(t, lambda: run(t, x), x)

    return setup


def inference(t, model, x):
    model.eval()
    return t.no_grad()(lambda: model(x))


def classification_loss(t, model, x, labels):
    return t.nn.functional.cross_entropy(model(x).flatten(0, -2), labels.flatten())


def training_step(optimizer, find_loss, update=None):
    """It returns the loss, so that the sides' outputs are compared."""

    def step():
        optimizer.zero_grad()
        loss = find_loss()
        loss.backward()
        (update or optimizer.step)()
        return loss

    return step
