"""The graph compiler.

`trace` records calls instead of running them, `functional` turns that record into a `graph`, `passes` improve it,
and `executable` runs it as one plan. `capture` makes a graph from a function and example inputs.
"""
