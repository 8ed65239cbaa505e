"""The names under which saved graphs know primitives, and the records that their fields hold.

A primitive is saved under its class's name in snake case, unless the class sets `saved_name`. Once released, that name
and the names of its fields are part of the file format. So a class that is renamed sets `saved_name` to the old name,
and a new field needs a default. A test holds the released names.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Iterator

from evenflame._compiler.ir.primitives import ViewStep
from evenflame._core.primitive import Primitive
from evenflame._kernels.convolution.window import Window
from evenflame._kernels.pooling.windows import Adaptive, Sliding
from evenflame._kernels.resampling.filters import Filter
from evenflame._kernels.sampling import Shard

_RECORDS: dict[str, type] = {
    "adaptive_windows": Adaptive,
    "convolution_window": Window,
    "resampling_filter": Filter,
    "shard": Shard,
    "sliding_windows": Sliding,
    "view_step": ViewStep,
}
"""Plain data that is not itself a primitive. A new kind of field gets a line here."""

_SAVED_MODULES = ("evenflame._ops.", "evenflame._compiler.ir.primitives", "evenflame._compiler.ir.control")
"""Primitives from elsewhere, such as fused ones, are made after loading and never saved."""

# fmt: off
_VERSION_1 = {
    "Adaptive": "adaptive_windows", "AsComplex": "as_complex", "AsReal": "as_real", "AsStrided": "as_strided",
    "Assert": "assert", "AssertFactored": "assert_factored", "Attend": "attend", "AttendGradient": "attend_gradient",
    "AveragePool": "average_pool", "AveragePoolGradient": "average_pool_gradient", "ChannelNorm": "channel_norm",
    "ChannelNormGradients": "channel_norm_gradients", "CheckedIndex": "checked_index", "Cholesky": "cholesky",
    "Concat": "concat", "ConstantPad": "constant_pad", "Convert": "convert", "Convolution": "convolution",
    "Copy": "copy", "Count": "count", "CrossEntropy": "cross_entropy",
    "CrossEntropyGradient": "cross_entropy_gradient", "Cumprod": "cumprod", "Cumsum": "cumsum", "Detach": "detach",
    "Diagonal": "diagonal", "Dropout": "dropout", "EdgePad": "edge_pad", "Eigh": "eigh", "Empty": "empty",
    "EuclideanNorm": "euclidean_norm", "Expand": "expand", "Extreme": "extreme", "Filter": "resampling_filter",
    "Flip": "flip", "Fourier": "fourier", "Full": "full", "Gather": "gather", "IndexedExtreme": "indexed_extreme",
    "IntegerConvolution": "integer_convolution", "IntegerLinear": "integer_linear", "LU": "lu",
    "LayerNorm": "layer_norm", "LayerNormInputGradient": "layer_norm_input_gradient",
    "LayerNormParameterGradients": "layer_norm_parameter_gradients", "LogCumsumExp": "log_cumsum_exp",
    "MatMul": "mat_mul", "MatrixExp": "matrix_exp", "MaxPool": "max_pool", "Mean": "mean",
    "Multinomial": "multinomial", "Order": "order", "Permutation": "permutation", "Permute": "permute",
    "Pick": "pick", "Place": "place", "Prod": "prod", "Pseudoinverse": "pseudoinverse", "QR": "qr",
    "Quantifier": "quantifier", "Rank": "rank", "RecurrenceGradient": "recurrence_gradient",
    "Reinterpret": "reinterpret", "Resample": "resample", "Reshape": "reshape", "RowOrder": "row_order",
    "RunningExtreme": "running_extreme", "SVD": "svd", "Sample": "sample", "Scatter": "scatter", "Search": "search",
    "Select": "select", "Shard": "shard", "Slice": "slice", "Sliding": "sliding_windows", "Softmax": "softmax",
    "SoftmaxGradient": "softmax_gradient", "Split": "split", "Substitute": "substitute", "Sum": "sum",
    "Surround": "surround", "Targets": "targets", "TransposedConvolution": "transposed_convolution",
    "Trellis": "trellis", "Variance": "variance", "ViewStep": "view_step", "WeightGradient": "weight_gradient",
    "Window": "convolution_window", "Windows": "windows",
}
"""Version 1 files name Python classes. Two were called Recurrence, and only their fields tell them apart."""
# fmt: on

_classes: dict[str, type] = {}


def _subclasses(cls: type) -> Iterator[type]:
    children: list[type] = cls.__subclasses__()
    for child in children:
        yield child
        yield from _subclasses(child)


def _name_of_primitive(cls: type) -> str | None:
    if not dataclasses.is_dataclass(cls) or not cls.__module__.startswith(_SAVED_MODULES):
        return None
    own_name: str | None = vars(cls).get("saved_name")
    return own_name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__.lstrip("_")).lower()


def registry() -> dict[str, type]:
    """Every class that can be saved, by its name. Raises if two share one."""
    found = dict(_RECORDS)
    for cls in _subclasses(Primitive):
        is_abstract = cls.__name__.startswith("_") and bool(cls.__subclasses__())
        name = None if is_abstract else _name_of_primitive(cls)
        if name and found.setdefault(name, cls) is not cls:
            raise RuntimeError(f"{cls} and {found[name]} would both be saved as {name!r}. Give one a saved_name.")
    return found


def class_named(name: str) -> type:
    if name not in _classes:
        _classes.update(registry())
    if name not in _classes:
        raise ValueError(f"there is no operator named {name!r} in this release")
    return _classes[name]


def name_of(cls: type) -> str | None:
    """None if objects of this class cannot be saved."""
    if issubclass(cls, Primitive):
        name = _name_of_primitive(cls)
        return name if name and class_named(name) is cls else None
    return next((name for name, record in _RECORDS.items() if record is cls), None)


def name_in_version_1(class_name: str, fields: Collection[str]) -> str:
    if class_name == "Recurrence":
        return "linear_scan" if "dim" in fields else "recurrent_layer"
    if class_name not in _VERSION_1:
        raise ValueError(f"there is no {class_name} in version 1 of the format")
    return _VERSION_1[class_name]
