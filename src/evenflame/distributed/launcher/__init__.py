"""torchrun, called from Python."""

from evenflame.distributed.launcher.api import LaunchConfig, elastic_launch

__all__ = ["LaunchConfig", "elastic_launch"]
