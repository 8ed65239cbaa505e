from evenflame.compat._version import FOLLOWED, TorchVersion

__all__ = ["TorchVersion"]
__version__ = FOLLOWED
