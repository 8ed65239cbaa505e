"""Factorizations of contiguous float64 matrices, in place. Each matrix is one task, and all work is on whole rows."""
