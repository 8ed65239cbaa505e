"""The ranks that one agent runs."""

from evenflame.distributed.elastic.multiprocessing.api import SignalException
from evenflame.distributed.elastic.multiprocessing.errors import ChildFailedError, ProcessFailure, record

__all__ = ["ChildFailedError", "ProcessFailure", "SignalException", "record"]
