"""The older path to `distributed.tensor`, which programs still import."""

from evenflame.distributed.tensor import *
