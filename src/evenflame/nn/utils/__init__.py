"""Tools that act on a model's parameters and gradients."""

from evenflame.nn.utils import parametrizations, parametrize, rnn, stateless
from evenflame.nn.utils.clip_grad import *
from evenflame.nn.utils.convert_parameters import *
from evenflame.nn.utils.fusion import *
from evenflame.nn.utils.init import *
from evenflame.nn.utils.spectral_norm import remove_spectral_norm, spectral_norm
from evenflame.nn.utils.weight_norm import remove_weight_norm, weight_norm
