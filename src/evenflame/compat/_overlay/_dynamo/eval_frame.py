from evenflame.compiler import OptimizedModule

__all__ = ["OptimizedModule"]
