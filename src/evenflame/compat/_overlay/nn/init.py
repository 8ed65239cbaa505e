"""The names that the initialisers had before they ended in an underscore."""

from evenflame.nn import init as _init

constant, dirac, eye, orthogonal = _init.constant_, _init.dirac_, _init.eye_, _init.orthogonal_
normal, kaiming_normal, xavier_normal = _init.normal_, _init.kaiming_normal_, _init.xavier_normal_
uniform, kaiming_uniform, xavier_uniform = _init.uniform_, _init.kaiming_uniform_, _init.xavier_uniform_
sparse = _init.sparse_
