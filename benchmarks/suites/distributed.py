"""Several ranks on this machine, with one thread each. `benchmarks/ranks.py` is what they run."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile

from benchmarks.hosts import INTERFACE, hosts
from benchmarks.workload import Workload


@contextlib.contextmanager
def _commands(ranks, program, megabits):
    def variables(rank, interface):
        return {"WORLD_SIZE": str(ranks), "RANK": str(rank), "GLOO_SOCKET_IFNAME": interface}

    if megabits:
        with hosts(ranks, megabits) as machines:
            yield [(x.command(sys.executable, *program), variables(rank, INTERFACE)) for rank, x in enumerate(machines)]
    else:
        yield [([sys.executable, *program], variables(rank, "lo")) for rank in range(ranks)]


def job(framework, ranks, work, style, megabits=None):
    """With `megabits`, each rank is on a host of its own, whose link is that fast."""

    def run():
        with (
            tempfile.TemporaryDirectory() as folder,
            _commands(ranks, ["-m", "benchmarks.ranks", framework, work, style, folder], megabits) as commands,
        ):
            processes = [subprocess.Popen(x, env=os.environ | more, stdout=subprocess.PIPE) for x, more in commands]
            first, *_ = [process.communicate()[0] for process in processes]
        return json.loads(first.splitlines()[-1])

    return lambda framework_or_threads: run


def row(name, ours, peer, theirs, **options):
    return Workload(
        name, job("evenflame", *ours), peers=(), peer_setups={peer: job(*theirs)}, self_timed=True, **options
    )


def training_rows(work, title, target):
    ours, replicas = (2, work, "shard_batch"), (2, work, "DistributedDataParallel")
    one_rank, theirs = ("evenflame", 1, work, "plain"), ("torch", *replicas)
    name = f"{title} on 2 hosts at 1 Gbit/s by shard_batch, beside DDP"
    linked = row(name, (*ours, 1000), "torch DDP", (*theirs, 1000), target=1.1, tolerance=None)
    return [
        row(f"{title} on 2 ranks by shard_batch, beside one rank", ours, "one rank", one_rank, target=target),
        # The peer's loss is that of half of the batch.
        row(f"{title} on 2 ranks by shard_batch, beside DDP", ours, "torch DDP", theirs, tolerance=None),
        row(f"{title} on 2 ranks by DistributedDataParallel", replicas, "torch DDP", theirs),
        *[linked] * (os.geteuid() == 0 and shutil.which("tc") is not None),
    ]


WORKLOADS = [
    *training_rows("resnet", "ResNet-18 training, 16x224x224,", 1.75),
    *training_rows("small resnet", "ResNet-18 training, 16x64x64,", 1.4),
    *training_rows("gpt", "GPT training, 16x128 tokens,", 1.75),
    *(
        row(
            f"DTensor {x} of 8x8, no communication",
            (2, x, "operator"),
            "torch DTensor",
            ("torch", 2, x, "operator"),
            target=2,
        )
        for x in ("add", "matmul", "sum")
    ),
    row(
        "peak memory of each of 4 ranks under fully_shard, 102M parameters with Adam (times less, not faster)",
        (4, "large gpt", "fully_shard"),
        "one rank",
        ("evenflame", 1, "large gpt", "plain"),
        target=1 / 0.45,
        memory=True,
        judged_by="peak",
    ),
]
