"""Everyday libraries at their everyday jobs. They are installed from `benchmarks/requirements.txt`."""

import functools
import json
from pathlib import Path

from benchmarks.suites.programs import output_of
from benchmarks.workload import Workload

SCRIPT = Path(__file__).parent.parent / "scripts" / "libraries.py"
JOBS = {
    "lora": "peft LoRA of distilgpt2 in Trainer, a step of 4x64 tokens",
    "unet": "diffusers UNet, a training step of 4x32x32",
    "ppo": "stable-baselines3 PPO on CartPole, 512 steps and their update",
    "gcn": "torch-geometric GCN, an epoch at Cora's size",
    "faster_rcnn": "torchvision Faster R-CNN on MobileNetV3, a picture of 480x640",
}


def setup(job, t):
    def call():
        with output_of(t, SCRIPT, job) as lines:
            return json.loads(lines.readlines()[-1])

    return call


WORKLOADS = [
    Workload(f"library: {name}", functools.partial(setup, job), tolerance=None, self_timed=True)
    for job, name in JOBS.items()
]
