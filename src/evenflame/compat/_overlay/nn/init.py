"""The names that the initialisers had before they ended in an underscore."""

from evenflame import Tensor
from evenflame.nn import init as _init

constant, dirac, eye, orthogonal = _init.constant_, _init.dirac_, _init.eye_, _init.orthogonal_
normal, kaiming_normal, xavier_normal = _init.normal_, _init.kaiming_normal_, _init.xavier_normal_
uniform, kaiming_uniform, xavier_uniform = _init.uniform_, _init.kaiming_uniform_, _init.xavier_uniform_
sparse = _init.sparse_


def _no_grad_uniform_(tensor: Tensor, a: float, b: float) -> Tensor:
    return _init.uniform_(tensor, a, b)


def _no_grad_normal_(tensor: Tensor, mean: float, std: float) -> Tensor:
    return _init.normal_(tensor, mean, std)
