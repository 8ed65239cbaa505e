"""The instruction sets that kernels are generated for, and which one this process uses."""

from __future__ import annotations

import functools
import os
import platform
import sys
from dataclasses import field, replace

from evenflame._codegen.cpu_features import features_from_glibc, features_from_llvm
from evenflame._codegen.records import record
from evenflame._codegen.scalars import Scalar


@record
class Target:
    """A baseline CPU plus features: a named CPU would let LLVM use whatever else that model has."""

    name: str
    architecture: str
    cpu: str
    features: tuple[str, ...]
    vector_bytes: int
    registers: int
    byte_dot: str | None = field(default=None, repr=False)
    """An optional feature that multiplies and adds bytes. Only a function that does so is given it, and names it."""

    def lanes(self, element: Scalar) -> int:
        """How many computed elements fill one vector register."""
        return self.vector_bytes // element.computed.size

    @property
    def triple(self) -> str:
        if sys.platform != "linux" and self.architecture == host_architecture():
            import llvmlite.binding as llvm

            return str(llvm.get_process_triple())
        return f"{self.architecture}-unknown-linux-gnu"


_AVX2_FEATURES = ("avx2", "fma", "f16c", "bmi", "bmi2")
_AVX512_FEATURES = (*_AVX2_FEATURES, "avx512f", "avx512vl", "avx512bw", "avx512dq")

AVX512 = Target("avx512", "x86_64", "x86-64", _AVX512_FEATURES, vector_bytes=64, registers=32)
AVX2 = Target("avx2", "x86_64", "x86-64", _AVX2_FEATURES, vector_bytes=32, registers=16)
NEON = Target("neon", "aarch64", "generic", ("neon",), vector_bytes=16, registers=32)
TARGETS = {target.name: target for target in (AVX512, AVX2, NEON)}
WITH_BYTE_DOT = {
    "avx512": replace(AVX512, byte_dot="avx512vnni"),
    "avx2": replace(AVX2, byte_dot="avxvnni"),
    "neon": replace(NEON, byte_dot="dotprod"),
}


def host_architecture() -> str:
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


def _host_features() -> set[str]:
    """glibc answers without the cost of loading LLVM. A CPU is never refused on its word alone."""
    features = features_from_glibc()
    return features if features.issuperset(AVX2.features) else features_from_llvm()


def supported_targets() -> list[Target]:
    """The targets that this CPU runs, fastest first."""
    candidates = [target for target in TARGETS.values() if target.architecture == host_architecture()]
    if candidates == [NEON]:
        return candidates
    features = _host_features()
    return [target for target in candidates if features.issuperset(target.features)]


def _with_detected_features(target: Target) -> Target:
    extended = WITH_BYTE_DOT[target.name]
    return extended if extended.byte_dot in _host_features() else target


@functools.cache
def host_target() -> Target:
    supported = supported_targets()
    if not supported:
        raise RuntimeError(
            f"evenflame cannot run on this {platform.machine()} CPU. Equal bits need fused multiply-add: "
            "an x86-64 CPU with AVX2 and FMA, or a 64-bit Arm CPU."
        )
    wanted = os.environ.get("EVENFLAME_ISA", "").strip().lower() or supported[0].name
    for target in supported:
        if target.name == wanted:
            # A target below the CPU's best stands for an older CPU.
            return _with_detected_features(target) if target is supported[0] else target
    names = ", ".join(target.name for target in supported)
    raise RuntimeError(f"EVENFLAME_ISA={wanted!r} is not a target that this CPU runs. Choose from: {names}.")
