"""Train on machines that may be lost, and end with the bits of the run that one process would have made.

Start this on each of up to four machines that share the checkpoint's folder, and switch off any but the first:

    evenflame run -m torch.distributed.run --nnodes 1:4 --max-restarts 3 --rdzv-backend c10d \\
        --rdzv-endpoint FIRST_MACHINE:29400 examples/elastic_training.py FOLDER

The others start again from the last checkpoint. For the digest to compare with:

    python examples/elastic_training.py ANOTHER_FOLDER
"""

import argparse
from datetime import timedelta
from pathlib import Path

import evenflame as ef
import evenflame.distributed as dist
import evenflame.distributed.checkpoint as dcp
from evenflame import nn
from evenflame.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from evenflame.distributed.fsdp import fully_shard

FEATURES, CLASSES, BATCH = 32, 4, 24


class Run:
    """All that the next step depends on. The batches are random, so the generator's state is the place in the data."""

    def __init__(self):
        self.model = nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, CLASSES))
        fully_shard(self.model)
        self.optimizer = ef.optim.AdamW(self.model.parameters(), lr=0.01)
        self.step = 0

    def train(self):
        x = ef.randn(BATCH, FEATURES)
        x, y = dist.shard_batch(x, x[:, :CLASSES].argmax(1))
        self.optimizer.zero_grad()
        loss = nn.functional.cross_entropy(self.model(x), y)
        loss.backward()
        self.optimizer.step()
        self.step += 1
        return loss.item()

    def state_dict(self):
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optimizer": optimizer, "random": ef.get_rng_state(), "step": self.step}

    def load_state_dict(self, state):
        set_state_dict(self.model, self.optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        ef.set_rng_state(state["random"])
        self.step = state["step"]


def say(words):
    if dist.get_rank() == 0:
        print(words, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--save-every", type=int, default=100)
    parser.add_argument("--timeout", type=float, default=60, help="seconds to wait for another rank")
    arguments = parser.parse_args()

    dist.init_process_group("gloo", timeout=timedelta(seconds=arguments.timeout))
    ef.manual_seed(0)
    run = Run()
    if (arguments.folder / "index.pt").exists():
        dcp.load({"run": run}, checkpoint_id=arguments.folder)
    say(f"starting from step {run.step} with a world size of {dist.get_world_size()}")
    while run.step < arguments.steps:
        loss = run.train()
        if run.step % arguments.save_every == 0:
            dcp.save({"run": run}, checkpoint_id=arguments.folder)
            say(f"saved step {run.step}, with a loss of {loss:.4f}")
    say(f"digest {ef.digest([run.model, run.optimizer])}")


if __name__ == "__main__":
    main()
