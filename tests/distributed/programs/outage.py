"""`outage FOLDER MOMENT` trains and saves after each step. In the second `step` or `save`, the last rank says so and
waits for the test to strike. With `never`, it ends with the digest."""

import sys
from datetime import timedelta

import evenflame as ef
import evenflame.distributed as dist
import evenflame.distributed.checkpoint as dcp
from evenflame import nn, serialization
from evenflame.distributed import _sockets
from evenflame.distributed.fsdp import fully_shard
from tests.distributed.programs.checks import say

folder, moment = sys.argv[1:]
if moment != "never":
    _sockets.LONGEST_SILENCE = 2  # A short timeout would do the same, but a loaded machine could not start within it.
dist.init_process_group("gloo", timeout=timedelta(minutes=10))
ef.manual_seed(0)
model = fully_shard(nn.Sequential(nn.Linear(64, 96), nn.BatchNorm1d(96), nn.Dropout(0.1), nn.Linear(96, 5)))
optimizer = ef.optim.AdamW(model.parameters())


def pause(now):
    if now == moment and step == 2 and dist.get_rank() == dist.get_world_size() - 1:
        print("strike now", flush=True)
        sys.stdin.readline()


def save(x, file, save=serialization.save):
    if "shards-" in str(file):
        pause("save")
    save(x, file)


serialization.save = save
for step in (1, 2):
    x, y = dist.shard_batch(ef.randn(1024, 64), ef.randint(5, (1024,)))
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    pause("step")
    loss.backward()
    optimizer.step()
    dcp.save({"model": model, "step": step, "digest": ef.digest(model)}, checkpoint_id=folder)
say(ef.digest([model, optimizer]))
