"""The layers, one family to a module."""

import typing as _typing

from evenflame.nn.modules._attention import *
from evenflame.nn.modules._softmax import *
from evenflame.nn.modules.activation import *
from evenflame.nn.modules.adaptive import *
from evenflame.nn.modules.batchnorm import *
from evenflame.nn.modules.channelshuffle import *
from evenflame.nn.modules.container import *
from evenflame.nn.modules.conv import *
from evenflame.nn.modules.distance import *
from evenflame.nn.modules.dropout import *
from evenflame.nn.modules.flatten import *
from evenflame.nn.modules.fold import *
from evenflame.nn.modules.instancenorm import *
from evenflame.nn.modules.lazy import *
from evenflame.nn.modules.linear import *
from evenflame.nn.modules.loss import *
from evenflame.nn.modules.module import Module
from evenflame.nn.modules.normalization import *
from evenflame.nn.modules.padding import *
from evenflame.nn.modules.pixelshuffle import *
from evenflame.nn.modules.pooling import *
from evenflame.nn.modules.rnn import *
from evenflame.nn.modules.sparse import *
from evenflame.nn.modules.transformer import *
from evenflame.nn.modules.upsampling import *

if not _typing.TYPE_CHECKING:  # Checkers cannot follow a computed list, and do follow the imports.
    __all__ = [name for name in dir() if name[0].isupper()]
