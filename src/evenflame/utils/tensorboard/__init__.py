"""Logs for TensorBoard, written through the tensorboard package."""

import importlib.util as _importlib_util

if _importlib_util.find_spec("tensorboard") is None:
    raise ModuleNotFoundError("SummaryWriter needs TensorBoard: pip install tensorboard", name="tensorboard")

from evenflame.utils.tensorboard import summary
from evenflame.utils.tensorboard.writer import FileWriter, SummaryWriter

__all__ = ["FileWriter", "SummaryWriter", "summary"]
