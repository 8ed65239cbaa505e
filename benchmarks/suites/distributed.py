"""Several ranks on this machine, with one thread each. `benchmarks/ranks.py` is what they run."""

import json
import os
import subprocess
import sys
import tempfile

from benchmarks.workload import Workload


def _commands(framework, ranks, program):
    if framework == "evenflame":
        return [([sys.executable, "-m", "evenflame", "run", "--nproc", str(ranks), *program], {})]
    common = {"WORLD_SIZE": str(ranks), "GLOO_SOCKET_IFNAME": "lo"}
    return [([sys.executable, *program], common | {"RANK": str(rank)}) for rank in range(ranks)]


def job(framework, ranks, work, style):
    def run():
        with tempfile.TemporaryDirectory() as folder:
            commands = _commands(framework, ranks, ["-m", "benchmarks.ranks", framework, work, style, folder])
            processes = [subprocess.Popen(x, env=os.environ | more, stdout=subprocess.PIPE) for x, more in commands]
            first, *_ = [process.communicate()[0] for process in processes]
        return json.loads(first.splitlines()[-1])

    return lambda framework_or_threads: run


def row(name, ours, peer, theirs, **options):
    return Workload(
        name, job("evenflame", *ours), peers=(), peer_setups={peer: job(*theirs)}, self_timed=True, **options
    )


def training_rows(work, title):
    ours, replicas = (2, work, "shard_batch"), (2, work, "DistributedDataParallel")
    one_rank, theirs = ("evenflame", 1, work, "plain"), ("torch", *replicas)
    return [
        row(f"{title} on 2 ranks by shard_batch, beside one rank", ours, "one rank", one_rank, target=1.6),
        # The peer's loss is that of half of the batch.
        row(f"{title} on 2 ranks by shard_batch, beside DDP", ours, "torch DDP", theirs, tolerance=None),
        row(f"{title} on 2 ranks by DistributedDataParallel", replicas, "torch DDP", theirs),
    ]


WORKLOADS = [
    *training_rows("resnet", "ResNet-18 training, 16x224x224,"),
    *training_rows("small resnet", "ResNet-18 training, 16x64x64,"),
    *training_rows("gpt", "GPT training, 16x128 tokens,"),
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
