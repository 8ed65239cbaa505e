"""The settings of `fully_shard`."""

from __future__ import annotations

from dataclasses import dataclass

from evenflame._core.dtypes import dtype as DType


@dataclass(frozen=True)
class MixedPrecisionPolicy:
    """The dtypes in which parameters are gathered, gradients averaged and results returned. None changes nothing."""

    param_dtype: DType | None = None
    reduce_dtype: DType | None = None
    output_dtype: DType | None = None
    cast_forward_inputs: bool = True


@dataclass(frozen=True)
class OffloadPolicy:
    """Where shards are kept between uses, which is always the CPU."""


@dataclass(frozen=True)
class CPUOffloadPolicy(OffloadPolicy):
    """Shards are kept on the CPU."""

    pin_memory: bool = True
