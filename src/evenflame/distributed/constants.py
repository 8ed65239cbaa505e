"""Defaults that libraries read."""

from evenflame.distributed._groups import DEFAULT_TIMEOUT as default_pg_timeout

__all__ = ["default_pg_timeout"]
