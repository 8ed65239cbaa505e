"""The named tuples that operators return. Each bears its operator's name, as in PyTorch."""

import collections
from typing import Any


class _Result(tuple[Any, ...]):
    """Is also made as PyTorch's are, which is how its pickles spell one: from a sequence, and a dict that is empty."""

    def __new__(cls, *values: Any, **fields: Any) -> Any:
        if not fields and values and isinstance(values[0], (tuple, list)) and values[1:] in ((), ({},)):
            values = tuple(values[0])
        return super().__new__(cls, *values, **fields)


def _named(name: str, fields: str) -> Any:
    """Define a result type in this module, where pickles and `evenflame.return_types` look for it."""
    made = globals()[name] = type(name, (_Result, collections.namedtuple(name, fields)), {"__module__": __name__})
    return made


max = _named("max", "values indices")
min = _named("min", "values indices")
cummax = _named("cummax", "values indices")
cummin = _named("cummin", "values indices")
aminmax = _named("aminmax", "min max")
sort = _named("sort", "values indices")
topk = _named("topk", "values indices")
kthvalue = _named("kthvalue", "values indices")
median = _named("median", "values indices")
nanmedian = _named("nanmedian", "values indices")
mode = _named("mode", "values indices")
histogram = _named("histogram", "hist bin_edges")
histogramdd = _named("histogramdd", "hist bin_edges")
frexp = _named("frexp", "mantissa exponent")
