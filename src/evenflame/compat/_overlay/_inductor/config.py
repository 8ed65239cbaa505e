"""These tune a compiler that never runs here, and none can change a result. Any other name may be set too."""

import functools
from types import SimpleNamespace

from evenflame.compat._settings import patched

cpp = SimpleNamespace(weight_prepack=True, enable_kernel_profile=False)
triton = SimpleNamespace(cudagraphs=False, unique_kernel_names=True)
coordinate_descent_tuning = max_autotune = freezing = force_disable_caches = False
fx_graph_cache = epilogue_fusion = True
patch = functools.partial(patched, globals())
