from evenflame.export import Dim, dims

__all__ = ["Dim", "dims"]
