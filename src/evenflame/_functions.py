"""The operator table as a module, for `import *`. `_functions.pyi` lists what it holds."""

import evenflame._ops  # noqa: F401
from evenflame._core.operators import ops

globals().update(vars(ops))
__all__ = list(vars(ops))
