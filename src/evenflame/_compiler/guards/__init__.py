"""Skipping a compiled call's Python, forward and backward, once that is proved to change nothing."""
