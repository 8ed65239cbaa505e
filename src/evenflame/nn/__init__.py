"""The parts that neural networks are built from."""

from evenflame.nn import attention, functional, grad, init, parallel, utils
from evenflame.nn.modules import *
from evenflame.nn.parallel import DataParallel
from evenflame.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter
