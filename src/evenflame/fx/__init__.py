"""Trace a model's Python into a graph of its calls, change that graph, and turn it back into Python."""

from evenflame.fx import _symbolic_trace, graph, graph_module, interpreter, node, passes, proxy, subgraph_rewriter
from evenflame.fx._symbolic_trace import PH, Tracer, symbolic_trace, wrap
from evenflame.fx.graph import Graph
from evenflame.fx.graph_module import GraphModule
from evenflame.fx.interpreter import Interpreter, Transformer
from evenflame.fx.node import Node, has_side_effect, map_arg
from evenflame.fx.proxy import Proxy
from evenflame.fx.subgraph_rewriter import replace_pattern

__all__ = [
    "PH",
    "Graph",
    "GraphModule",
    "Interpreter",
    "Node",
    "Proxy",
    "Tracer",
    "Transformer",
    "has_side_effect",
    "map_arg",
    "replace_pattern",
    "symbolic_trace",
    "wrap",
]
