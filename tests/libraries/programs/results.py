"""Each program here runs on PyTorch and on evenflame, and saves what the test then compares."""

import sys

import numpy as np
import torch

IS_EVENFLAME = "evenflame" in torch.__version__
_kept = {}

torch.set_num_threads(1)
if not IS_EVENFLAME:
    # PyPI's torchvision is built for CUDA, and fails to import beside PyTorch for CPUs unless these exist.
    for _name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{_name}", "(Tensor boxes, Tensor scores, float threshold) -> Tensor")


def keep(name, value):
    _kept[name] = value.detach().numpy().copy() if isinstance(value, torch.Tensor) else np.asarray(value)


def same_weights(model):
    """The two draw different random numbers, so weights come from NumPy."""
    generator = np.random.default_rng(0)
    with torch.no_grad():
        for name, x in model.named_parameters():
            noise = generator.standard_normal(tuple(x.shape)) / np.sqrt(x[0].numel() if x.ndim > 1 else 100)
            x.copy_(torch.tensor(noise + (x.ndim == 1 and name.endswith("weight"))))
    return model.eval()


def noise(*shape):
    return torch.tensor(np.random.default_rng(1).standard_normal(shape), dtype=torch.float32)


def main(*parts):
    """Usage: PROGRAM OUTPUT [PART...]"""
    for part in parts:
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part()
    np.savez(sys.argv[1], **_kept)
