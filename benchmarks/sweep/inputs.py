"""The names that a call of the sweep may use, each made at the size of a setting when it is first needed."""

import math
import zlib
from typing import NamedTuple

import numpy as np


class Setting(NamedTuple):
    name: str
    rows: int
    columns: int
    transposed: bool = False
    backward: bool = False


TINY, REALISTIC = Setting("tiny", 4, 8), Setting("realistic", 512, 512)
NEW_SHAPE, TEN_TIMES = Setting("new shape", 64, 64), Setting("ten times", 5120, 512)
SETTINGS = [
    TINY,
    TINY._replace(name="tiny, backward", backward=True),
    REALISTIC,
    REALISTIC._replace(name="realistic, backward", backward=True),
    Setting("short rows", 32768, 8),
    Setting("long rows", 8, 32768),
    REALISTIC._replace(name="strided", transposed=True),
    NEW_SHAPE,
]


def _shapes(r, c):
    """Images, clips, volumes and square matrices have about as many elements as `r` rows of `c`."""
    channels = min(c, 32)
    side, edge = (max(4, round((r * c / channels / 2) ** (1 / rank))) for rank in (2, 3))
    order = min(c, 256)
    return {
        **dict.fromkeys(["x", "y", "z"], (r, c)),
        **dict.fromkeys(["v", "w"], (c,)),
        "u": (r,),
        "few": (min(r, 64), c),
        "weight": (min(c, 512), c),
        "clip": (2, channels, max(8, r * c // channels // 2)),
        "image": (2, channels, side, side),
        "volume": (2, channels, edge, edge, edge),
        "scale": (channels,),
        "grid": (2, side, side, 2),
        **{f"filters{rank}": (channels, channels, *[3] * rank) for rank in (1, 2, 3)},
        **dict.fromkeys(["a", "b"], (max(1, r * c // order**2 // 4), order, order) if r != c else (r // 2, r // 2)),
        "heads": (1, 4, min(r, 1024), min(c, 64)),
        "points": (min(r, 1024), min(c, 64)),
    }


class Inputs(dict):
    """The globals of a call, for the framework `t`."""

    def __init__(self, t, setting):
        r, c = setting.rows, setting.columns
        namespaces = {"F": t.nn.functional, "linalg": t.linalg, "fft": t.fft, "special": t.special, "nn": t.nn}
        super().__init__(t=t, r=r, c=c, **namespaces)
        self.t, self.setting, self.leaves = t, setting, []

    def __missing__(self, name):
        r, c = self.setting.rows, self.setting.columns
        rng, shapes = np.random.default_rng(zlib.crc32(name.encode())), _shapes(r, c)

        def positive_definite():
            root = rng.standard_normal(shapes["a"], np.float32)
            return root @ root.swapaxes(-1, -2) + np.eye(root.shape[-1], dtype=np.float32) * root.shape[-1]

        special = {
            "p": lambda: rng.random((r, c), np.float32) * 0.9 + 0.05,
            "q": lambda: rng.random((r, c), np.float32) * 0.9 + 0.05,
            "i": lambda: rng.integers(1, c, (r, c)),
            "j": lambda: rng.integers(1, c, (r, c)),
            "mask": lambda: rng.random((r, c)) < 0.5,
            "rows": lambda: rng.integers(0, r, r),
            "labels": lambda: rng.integers(0, c, r),
            "signs": lambda: rng.choice(np.float32([-1, 1]), r),
            "places": lambda: rng.integers(0, r * c, math.ceil(r * c / 4)),
            "edges": lambda: np.sort(rng.standard_normal(c, np.float32)),
            "spd": positive_definite,
            "lower": lambda: np.linalg.cholesky(positive_definite()),
        }
        if name not in shapes and name not in special:
            raise KeyError(name)
        values = special[name]() if name in special else rng.standard_normal(shapes[name], np.float32)
        tensor = self.t.tensor(values)
        if self.setting.transposed and tensor.ndim > 1:
            tensor = tensor.transpose(-1, -2).contiguous().transpose(-1, -2)
        if self.setting.backward and tensor.is_floating_point() and name not in ("q", "signs", "edges"):
            self.leaves.append(tensor.requires_grad_())
        self[name] = tensor
        return tensor
