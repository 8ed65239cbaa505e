"""Write a graph of primitives as ONNX.

`writer` collects nodes, `converters` and the modules that fill it say which each primitive becomes, `model` walks a
graph, and `export` is the public function.
"""
