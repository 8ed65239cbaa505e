"""The optional instructions that this CPU has and the system allows, under LLVM's names."""

from __future__ import annotations

import ctypes
import functools

_EAX, _EBX, _ECX = range(3)
_FIRST_ACTIVE_REGISTER = 4  # glibc lists CPUID's four registers, and then the same less what the system forbids.

_BITS = {
    "fma": (0, _ECX, 12),
    "f16c": (0, _ECX, 29),
    "bmi": (1, _EBX, 3),
    "avx2": (1, _EBX, 5),
    "bmi2": (1, _EBX, 8),
    "avx512f": (1, _EBX, 16),
    "avx512dq": (1, _EBX, 17),
    "avx512bw": (1, _EBX, 30),
    "avx512vl": (1, _EBX, 31),
    "avx512vnni": (1, _ECX, 11),
    "avxvnni": (6, _EAX, 4),
}
"""The leaf, register and bit of each, as glibc's <sys/platform/x86.h> numbers them."""


def features_from_glibc() -> set[str]:
    """None of them on another architecture, with another C library, or before glibc 2.33."""
    if (leaf_at := getattr(ctypes.CDLL(None), "__x86_get_cpuid_feature_leaf", None)) is None:
        return set()
    leaf_at.restype = ctypes.POINTER(ctypes.c_uint32)
    return {
        name
        for name, (leaf, register, bit) in _BITS.items()
        if leaf_at(leaf)[_FIRST_ACTIVE_REGISTER + register] >> bit & 1
    }


@functools.cache
def features_from_llvm() -> set[str]:
    """This works everywhere, but loads LLVM."""
    import llvmlite.binding as llvm

    try:
        return {name for name, is_present in llvm.get_host_cpu_features().items() if is_present}
    except RuntimeError:  # Some Arm systems do not tell.
        return set()
