"""Between a checkpoint's folder and a single file, in one process."""

from __future__ import annotations

import os
from typing import Any

from evenflame import serialization
from evenflame.distributed.checkpoint._loading import load
from evenflame.distributed.checkpoint._saving import save

__all__ = ["dcp_to_torch_save", "torch_save_to_dcp"]


def dcp_to_torch_save(dcp_checkpoint_dir: str | os.PathLike[str], torch_save_path: str | os.PathLike[str]) -> None:
    """Write all that the folder holds, with tensors whole, to a file for `load`."""
    state: dict[str, Any] = {}
    load(state, checkpoint_id=dcp_checkpoint_dir, no_dist=True)
    serialization.save(state, torch_save_path)


def torch_save_to_dcp(torch_save_path: str | os.PathLike[str], dcp_checkpoint_dir: str | os.PathLike[str]) -> None:
    """Write the dict that the file holds to a checkpoint's folder."""
    save(serialization.load(torch_save_path), checkpoint_id=dcp_checkpoint_dir, no_dist=True)
