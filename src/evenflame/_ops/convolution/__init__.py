"""Convolutions in 1, 2 and 3 dimensions, plain and transposed."""

from evenflame._ops.convolution import operators
