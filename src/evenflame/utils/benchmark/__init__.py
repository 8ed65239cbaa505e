"""Time statements, with warm-up and a fixed number of threads, and compare the results."""

from evenflame.utils.benchmark._compare import Compare
from evenflame.utils.benchmark._measurement import Measurement, TaskSpec, select_unit, trim_sigfig
from evenflame.utils.benchmark._timer import Language, Timer, set_torch_threads, timer

__all__ = [
    "Compare",
    "Language",
    "Measurement",
    "TaskSpec",
    "Timer",
    "select_unit",
    "set_torch_threads",
    "timer",
    "trim_sigfig",
]
