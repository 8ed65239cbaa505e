from evenflame.compiler import OptimizedModule

__all__ = ["OptimizedModule"]


def is_dynamo_supported() -> bool:
    """Libraries ask this before they call `compile`."""
    return True
