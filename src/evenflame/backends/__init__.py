"""Other engines, which run parts of a graph when they are asked to. They are outside the promise."""

from evenflame._backends.interface import Backend, Node, Subgraph, Value
from evenflame._backends.partitioner import Partitioner
from evenflame._backends.registry import register
from evenflame.backends import cpu, cuda, cudnn, mkldnn, mps

__all__ = ["Backend", "Node", "Partitioner", "Subgraph", "Value", "cpu", "cuda", "cudnn", "mkldnn", "mps", "register"]
