"""Operators that take many elements to one, and their running forms."""

from evenflame._ops.reductions import distances, extremes, norms, samples, scans, statistics, totals
