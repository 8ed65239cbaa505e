"""Fourier transforms. Those of `evenflame.fft` load with that module."""

from evenflame._ops.fourier import short_time
