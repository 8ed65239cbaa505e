from evenflame.distributions import Distribution

__all__ = ["Distribution"]
