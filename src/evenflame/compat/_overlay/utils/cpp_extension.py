"""Building extensions, which cannot work."""

from typing import Any, NoReturn

from evenflame.compat._extensions import cannot_work

CUDA_HOME = ROCM_HOME = None


def load(name: Any = "this", *arguments: Any, **keywords: Any) -> NoReturn:
    raise NotImplementedError(cannot_work(f"building {name}"))


load_inline = BuildExtension = CppExtension = CUDAExtension = load


def is_ninja_available() -> bool:
    return False
