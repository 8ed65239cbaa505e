"""Print the seconds that one step of a library's everyday job takes. The same script runs on both frameworks."""

import ctypes
import importlib.util
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch


def let_torchvision_load():
    """PyPI's build links to CUDA. With empty stand-ins for those libraries, PyTorch runs its real CPU kernels."""
    library = next(Path(importlib.util.find_spec("torchvision").origin).parent.glob("_C.*so"))
    undefined = subprocess.check_output(["nm", "-Duj", library], text=True).split()
    names = {x.partition("@")[0] for x in undefined if "cuda" in x.lower()}
    source = "".join(f"long {name}(void) {{ return 0; }}\n" for name in names)
    with tempfile.TemporaryDirectory() as folder:
        for name in ("libcudart.so.13", "libc10_cuda.so", "libtorch_cuda.so"):
            build = ["gcc", "-shared", "-fPIC", "-xc", "-", f"-Wl,-soname,{name},--default-symver", "-o", name]
            subprocess.run(build, input=source, text=True, cwd=folder, check=True)
            ctypes.CDLL(f"{folder}/{name}")


def timed(step, count, warm_up=2):
    ends = []
    for _ in range(warm_up + count):
        step()
        ends.append(time.perf_counter())
    return statistics.median(np.diff(ends[warm_up - 1 :]))


def training_step(model, loss_of):
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def step():
        optimizer.zero_grad()
        loss_of().backward()
        optimizer.step()

    return step


def lora():
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, Trainer, TrainerCallback, TrainingArguments

    config = LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.05, target_modules=["c_attn"], fan_in_fan_out=True)
    model, ends = get_peft_model(AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), config), []
    texts = [{"input_ids": ids, "labels": ids} for ids in torch.randint(50257, (32, 64))]

    class Clock(TrainerCallback):
        def on_step_end(self, *arguments, **keywords):
            ends.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as folder:
        quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True}
        settings = TrainingArguments(folder, max_steps=5, per_device_train_batch_size=4, **quiet)
        Trainer(model, settings, train_dataset=texts, callbacks=[Clock]).train()
    return statistics.median(np.diff(ends[1:]))


def unet():
    from diffusers import DDPMScheduler, UNet2DModel

    down, up = ("DownBlock2D", "AttnDownBlock2D", "DownBlock2D"), ("UpBlock2D", "AttnUpBlock2D", "UpBlock2D")
    sizes = {"block_out_channels": (32, 64, 128), "layers_per_block": 1}
    model, scheduler = UNet2DModel(32, down_block_types=down, up_block_types=up, **sizes), DDPMScheduler()
    images = torch.randn(4, 3, 32, 32)

    def loss():
        noise, steps = torch.randn_like(images), torch.randint(1000, (len(images),))
        return torch.nn.functional.mse_loss(model(scheduler.add_noise(images, noise, steps), steps).sample, noise)

    return timed(training_step(model, loss), 5)


def ppo():
    from stable_baselines3 import PPO

    agent = PPO("MlpPolicy", "CartPole-v1", n_steps=512, seed=0)
    return timed(lambda: agent.learn(512, reset_num_timesteps=False), 3, 1)


def gcn():
    """A random graph of Cora's size."""
    from torch_geometric.nn import GCN

    features, edges, labels = torch.rand(2708, 1433), torch.randint(2708, (2, 10556)), torch.randint(7, (2708,))
    model = GCN(1433, 16, 2, 7, dropout=0.5)
    return timed(training_step(model, lambda: torch.nn.functional.cross_entropy(model(features, edges), labels)), 30)


@torch.no_grad()
def faster_rcnn():
    from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_fpn

    model, random = fasterrcnn_mobilenet_v3_large_fpn(weights_backbone=None), np.random.default_rng(0)
    # The number of boxes depends on the weights and the picture, so both sides get the same ones.
    for x in model.parameters():
        if x.ndim > 1:
            x.copy_(torch.tensor(random.standard_normal(x.shape, "float32") / np.sqrt(x[0].numel())))
    picture = torch.tensor(random.random((3, 480, 640), "float32"))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    model.backbone(model.transform.normalize(picture)[None])
    model.eval()
    return timed(lambda: model([picture]), 3, 1)


if __name__ == "__main__":
    if "evenflame" not in torch.__version__:
        let_torchvision_load()
    torch.manual_seed(0)
    print(json.dumps({"seconds": globals()[sys.argv[1]]()}))
