"""`resume FOLDER STYLE STEPS` loads FOLDER if it is there, trains, saves and prints the digest."""

import sys
from pathlib import Path

import evenflame as ef
import evenflame.distributed as dist
import evenflame.distributed.checkpoint as dcp
from evenflame.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from tests.distributed.programs import training
from tests.distributed.programs.checks import say

STYLES = {
    "plain": (training.unchanged, training.unchanged),
    "sharded": (training.shard_layers, dist.shard_batch),
    "split": (training.split_layers, training.unchanged),
}


class Run:
    def __init__(self, spread):
        spread(model := training.GPT())
        self.model, self.optimizer = model, ef.optim.AdamW(model.parameters(), lr=0.01)

    def state_dict(self):
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optimizer": optimizer, "random": ef.get_rng_state()}

    def load_state_dict(self, state):
        set_state_dict(self.model, self.optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        ef.set_rng_state(state["random"])


def main(folder, style, steps):
    (spread, feed), resumes = STYLES[style], Path(folder).exists()
    ef.manual_seed(99 if resumes else 1)
    state = {"run": (run := Run(spread)), "steps": 0}
    if resumes:
        dcp.load(state, checkpoint_id=folder)
    training.take_steps(training.GPT, run.model, run.optimizer, feed, int(steps))
    state["steps"] += int(steps)
    dcp.async_save(state, checkpoint_id=folder)  # It overlaps the collectives of `digest`, and exiting waits for it.
    say(state["steps"], ef.digest([run.model, run.optimizer]))


main(*sys.argv[1:])
