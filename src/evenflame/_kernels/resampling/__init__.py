"""Resizing along one dimension: each output is a weighted sum of a run of inputs, taken in order."""

from evenflame._kernels.resampling.apply import resample
from evenflame._kernels.resampling.filters import Filter
