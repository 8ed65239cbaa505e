"""Softmax, and the normalisations of layers, groups, instances and batches."""

from evenflame._ops.normalization import channels, layers, softmax, with_statistics
