"""Tools that act on a model's parameters and gradients."""

from evenflame.nn.utils import rnn
from evenflame.nn.utils.clip_grad import *
