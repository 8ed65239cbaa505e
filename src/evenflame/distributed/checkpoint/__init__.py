"""Checkpoints that ranks write together, and that any number of ranks can read with any placements."""

from evenflame.distributed.checkpoint import state_dict, stateful
from evenflame.distributed.checkpoint._folder import CheckpointException, FileSystemReader, FileSystemWriter
from evenflame.distributed.checkpoint._loading import load
from evenflame.distributed.checkpoint._saving import async_save, save

__all__ = ["CheckpointException", "FileSystemReader", "FileSystemWriter", "async_save", "load", "save"]
