"""Make `import torch` mean evenflame."""

from evenflame.compat._alias import install, is_installed

__all__ = ["install", "is_installed"]
