"""Pipes over streams."""

from evenflame.utils.data.datapipes.iter import combinatorics
from evenflame.utils.data.datapipes.iter._files import FileLister, FileOpener, StreamReader
from evenflame.utils.data.datapipes.iter._several import Concater, Demultiplexer, Forker, Multiplexer, Zipper
from evenflame.utils.data.datapipes.iter._steps import (
    Batcher,
    Collator,
    Filter,
    Grouper,
    IterableWrapper,
    Mapper,
    ShardingFilter,
    UnBatcher,
)
from evenflame.utils.data.datapipes.iter.combinatorics import SamplerIterDataPipe as Sampler
from evenflame.utils.data.datapipes.iter.combinatorics import ShufflerIterDataPipe as Shuffler

__all__ = [
    "Batcher", "Collator", "Concater", "Demultiplexer", "FileLister", "FileOpener", "Filter", "Forker", "Grouper",
    "IterableWrapper", "Mapper", "Multiplexer", "Sampler", "ShardingFilter", "Shuffler", "StreamReader", "UnBatcher",
    "Zipper", "combinatorics",
]  # fmt: skip
