"""Find where a program's time, operations and memory go, in eager and compiled code."""

from evenflame.autograd.profiler import record_function
from evenflame.profiler import profiler
from evenflame.profiler.profiler import *

__all__ = [*profiler.__all__, "record_function"]
