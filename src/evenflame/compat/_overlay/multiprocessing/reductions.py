from multiprocessing.reduction import ForkingPickler

__all__ = ["ForkingPickler"]
