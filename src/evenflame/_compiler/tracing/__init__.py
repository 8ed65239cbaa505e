"""Lazy tracing, which records calls instead of running them, and the making of a graph from that record."""
