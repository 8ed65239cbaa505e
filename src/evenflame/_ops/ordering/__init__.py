"""Operators that depend on the order of values. Every sort is stable, puts NaN last, and takes -0.0 as 0.0."""

from evenflame._ops.ordering import distinct, histograms, ranks, searching, sorting
