"""Checkpoints that ranks write together, and that any number of ranks can read with any placements."""

from evenflame.distributed.checkpoint import default_planner, format_utils, state_dict, stateful
from evenflame.distributed.checkpoint._folder import CheckpointException, FileSystemReader, FileSystemWriter
from evenflame.distributed.checkpoint._loading import load
from evenflame.distributed.checkpoint._saving import async_save, save
from evenflame.distributed.checkpoint.default_planner import DefaultLoadPlanner, DefaultSavePlanner

__all__ = [
    "CheckpointException",
    "DefaultLoadPlanner",
    "DefaultSavePlanner",
    "FileSystemReader",
    "FileSystemWriter",
    "async_save",
    "load",
    "save",
]
