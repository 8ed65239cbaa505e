"""What kernels are generated for."""

from evenflame._codegen.targets import host_target as _host_target

__all__ = ["get_cpu_capability"]


def get_cpu_capability() -> str:
    """Return "AVX512", "AVX2" or "NEON"."""
    return _host_target().name.upper()
