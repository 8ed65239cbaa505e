"""Ten times the batch, the length or the graph, against ten times what the usual size costs."""

from functools import partial

from benchmarks.calls import on
from benchmarks.models import sequences, vision
from benchmarks.side import median_seconds, peak_bytes
from benchmarks.suites.eager_models import infer, train, train_gpt
from benchmarks.workload import Workload

FACTOR = 10
LEAST_SIZE = 1
TARGET = 0.9  # Exact proportion is 1, and timings are noisy.


def attention(t, length):
    x = t.randn(1, 4, length, 64, requires_grad=True)
    return lambda: t.autograd.grad(t.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True).sum(), x)


def first_compiled_result(t, layers):
    model = t.nn.TransformerEncoder(t.nn.TransformerEncoderLayer(64, 2, 128, batch_first=True), layers).eval()
    x = t.randn(1, 16, 64)
    return t.no_grad()(lambda: t.compile(model)(x))


# For each: a setup by size, the usual size, and the power of the size that the arithmetic grows with.
CASES = {
    "ResNet-18 inference, batch": (lambda t, n: infer(t, vision.resnet18, (n, 3, 224, 224)), 4, 1),
    "MobileNetV2 training step, batch": (lambda t, n: train(t, vision.mobilenet_v2, (n, 3, 64, 64)), 16, 1),
    "GPT training step, batch": (train_gpt, 8, 1),
    "2-layer LSTM training step, length": (lambda t, n: train(t, sequences.lstm, (16, n, 256)), 64, 1),
    "attention and its gradient, length": (attention, 1024, 2),
    "compiling an encoder, layers": (first_compiled_result, 24, 1),
}


def cost(t, setup, size, times=1, power=1):
    """Its memory is the peak above that of the least size, which holds the libraries and the weights."""
    setup(t, LEAST_SIZE)()
    least, call = peak_bytes(), setup(t, size)
    growth = (times * size - LEAST_SIZE) / (size - LEAST_SIZE)

    def measure():
        call()
        return {"seconds": times**power * median_seconds(call), "peak": growth * (peak_bytes() - least)}

    return measure


WORKLOADS = [
    Workload(
        f"{resource} of {name} {FACTOR * usual}",
        partial(cost, setup=setup, size=FACTOR * usual),
        TARGET,
        peers=(),
        peer_setups={
            f"{usual}, scaled up": on("evenflame", partial(cost, setup=setup, size=usual, times=FACTOR, power=power))
        },
        tolerance=None,
        self_timed=True,
        memory=True,
        judged_by=judged_by,
    )
    for name, (setup, usual, power) in CASES.items()
    for resource, judged_by in (("time", "seconds"), ("memory", "peak"))
]
