"""What this "PyTorch" was built with: nothing for any accelerator."""

from evenflame.compat._version import FOLLOWED

__version__ = str(FOLLOWED)
cuda = hip = rocm = xpu = None
debug = False
git_version = "unknown"
