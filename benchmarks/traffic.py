"""The manual's traffic formulas against the clock: `python -m benchmarks.traffic [HOSTS [MEGABITS]]`, as root.

Ranks on separate hosts take one forward and backward pass, over links so slow that computing takes little of the time.
"""

import os
import statistics
import subprocess
import sys
import time

from benchmarks import traffic_formulas as formulas
from benchmarks.hosts import hosts

WIDTH, LAYERS = 256, 4
PAYLOAD = 1448 / 1514  # Of each Ethernet frame, with TCP's timestamps.


def strategies(n):
    """Each one's name, predicted bytes, model and input."""
    import evenflame as ef
    from evenflame.distributed import fsdp, shard_batch
    from evenflame.distributed.tensor import parallel

    def layers():
        return ef.nn.Sequential(*(ef.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS)))

    def sharded():
        return fsdp.fully_shard(layers(), reshard_after_forward=True)

    weights, own = LAYERS * formulas.FLOAT * WIDTH * WIDTH, ef.ones(8, WIDTH)
    yield (
        "DistributedDataParallel",
        formulas.all_reduce(n, weights),
        ef.nn.parallel.DistributedDataParallel(layers()),
        own,
    )
    yield "fully_shard, plain inputs", 3 * formulas.gather(n, weights), sharded(), own
    for rows in (4096, 64):
        x = shard_batch(ef.ones(rows * n, WIDTH))
        yield f"shard_batch, {rows} rows a host", LAYERS * formulas.shard_batch(n, rows, WIDTH), layers(), x
    x = shard_batch(ef.ones(512 * n, WIDTH))
    yield "shard_batch, 512 rows a host: relayed", formulas.relayed(n, 512 * n, weights), layers(), x
    x = shard_batch(ef.ones(4096 * n, WIDTH))
    yield "shard_batch and fully_shard, 4096 rows", LAYERS * formulas.fully_shard(n, 4096, WIDTH), sharded(), x
    pair = ef.nn.Sequential(ef.nn.Linear(WIDTH, 4096, bias=False), ef.nn.Linear(4096, WIDTH, bias=False))
    parallel.parallelize_module(pair, None, {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()})
    x = ef.ones(512, WIDTH, requires_grad=True)
    yield "Colwise and Rowwise, 512 rows: relayed", 2 * formulas.relayed(n, 4096, x.nbytes), pair, x


def run_rank(megabits):
    import evenflame as ef
    import evenflame.distributed as dist

    dist.init_process_group("gloo")
    ef.manual_seed(0)
    for name, size, model, x in strategies(dist.get_world_size()):
        samples = []
        for _ in range(4):
            dist.barrier()
            started = time.perf_counter()
            model(x).backward(ef.ones_like(x))
            dist.barrier()
            samples.append(time.perf_counter() - started)
        predicted, measured = float(size) * 8 / (megabits * 1e6 * PAYLOAD), statistics.median(samples[1:])
        if dist.get_rank() == 0:
            print(f"{name:40} {predicted:9.2f} {measured:9.2f} {measured / predicted:6.2f}", flush=True)


def main(count=2, megabits=10):
    if "RANK" in os.environ:
        return run_rank(megabits)
    print(f"{f'seconds on {count} hosts at {megabits} Mbit/s':40} predicted  measured  ratio", flush=True)
    with hosts(count, megabits) as machines:
        command = sys.executable, "-m", "benchmarks.traffic", count, megabits
        shared = os.environ | {"WORLD_SIZE": str(count), "MASTER_ADDR": machines[0].address, "MASTER_PORT": "29500"}
        ranks = [subprocess.Popen(x.command(*command), env=shared | {"RANK": str(at)}) for at, x in enumerate(machines)]
        return max(abs(rank.wait()) for rank in ranks)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
