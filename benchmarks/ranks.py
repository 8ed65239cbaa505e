"""One rank of a distributed benchmark: `python -m benchmarks.ranks FRAMEWORK WORK STYLE FOLDER`.

The first rank prints the slowest rank's seconds, the largest peak memory and an output, as JSON.
"""

import importlib
import json
import os
import statistics
import sys
import time

from benchmarks.models import vision
from benchmarks.models.gpt import gpt
from benchmarks.same_inputs import shared_randomness
from benchmarks.side import median_seconds, peak_bytes

WARM_UP_STEPS, SECONDS_TO_TIME = 2, 2


def _resnet(t, batch, size):
    model = vision.resnet18(t)
    return model, t.randn(batch, 3, size, size), t.arange(batch), lambda x: t.optim.SGD(x, lr=1e-3, momentum=0.9)


def _gpt(t):
    model, text = gpt(t), t.randint(256, (16, 129))
    return model, text[:, :-1], text[:, 1:], lambda x: t.optim.AdamW(x, lr=1e-4)


def _large_gpt(t):
    """102M parameters. They start on the meta device, as those of a model too large for one rank must."""
    with t.device("meta"):
        model = gpt(t, width=1024, layers=8, heads=16)
    text = t.randint(256, (4, 33))
    return model, text[:, :-1], text[:, 1:], lambda x: t.optim.Adam(x, lr=1e-4)


MODELS = {
    "resnet": lambda t: _resnet(t, 16, 224),
    "small resnet": lambda t: _resnet(t, 16, 64),
    "gpt": _gpt,
    "large gpt": _large_gpt,
}


def training_step(t, work, style):
    dist = t.distributed
    with shared_randomness(t):
        model, x, y, make_optimizer = MODELS[work](t)
    if style == "DistributedDataParallel":
        model = t.nn.parallel.DistributedDataParallel(model)
        x, y = (part.chunk(dist.get_world_size())[dist.get_rank()] for part in (x, y))
    if style == "fully_shard":
        for module in (*model.blocks, model):
            dist.fsdp.fully_shard(module)
    if next(model.parameters()).is_meta:
        for module in model.to_empty(device="cpu").modules():
            getattr(module, "reset_parameters", lambda: None)()
    optimizer = make_optimizer(model.parameters())

    def step():
        inputs, labels = dist.shard_batch(x, y) if style in ("shard_batch", "fully_shard") else (x, y)
        optimizer.zero_grad()
        loss = t.nn.functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def time_steps(t, step):
    """Each step is timed from the end of the one before, so what it leaves on its way is paid for by the next."""
    output, samples = step(), []
    for _ in range(WARM_UP_STEPS):
        step()
    ended = time.perf_counter()
    while len(samples) < 3 or sum(samples) < SECONDS_TO_TIME:
        step()
        started, ended = ended, time.perf_counter()
        t.distributed.all_reduce(seconds := t.tensor(ended - started), t.distributed.ReduceOp.MAX)
        samples.append(seconds.item())
    return statistics.median(samples), output


def time_operator(t, name):
    tensor = importlib.import_module(f"{t.__name__}.distributed.tensor")
    mesh = t.distributed.init_device_mesh("cpu", (t.distributed.get_world_size(),))
    a, b = (tensor.ones(8, 8, device_mesh=mesh, placements=[x]) for x in (tensor.Shard(0), tensor.Replicate()))
    call = {"add": lambda: a + a, "matmul": lambda: a @ b, "sum": lambda: a.sum(1)}[name]
    output = call().full_tensor().sum().item()
    return statistics.median(median_seconds(call) for _ in range(5)), output


def main(framework, work, style, folder):
    t, size, rank = importlib.import_module(framework), int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"])
    t.set_num_threads(1)
    t.manual_seed(0)
    t.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    seconds, output = time_operator(t, work) if style == "operator" else time_steps(t, training_step(t, work, style))
    t.distributed.all_reduce(peak := t.tensor(peak_bytes()), t.distributed.ReduceOp.MAX)
    if rank == 0:
        print(json.dumps({"seconds": seconds, "peak": peak.item(), "output": output}))
    t.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
