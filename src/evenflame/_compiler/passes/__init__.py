"""Passes over a graph, one to a file. None changes a bit of any result. `pipeline` gives their order."""
