"""Find the derivative in which a NaN first appears."""

from evenflame._core.modes import modes as _modes

__all__ = ["detect_anomaly", "set_detect_anomaly"]


class set_detect_anomaly:
    """Make this thread's backward passes raise at a NaN: from now on, or for a block if used as a context."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before, _modes.detect_anomaly = _modes.detect_anomaly, mode and check_nan

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _modes.detect_anomaly = self._before


class detect_anomaly(set_detect_anomaly):
    """In this block, backward passes raise at a NaN."""

    def __init__(self, check_nan: bool = True) -> None:
        self._check_nan = check_nan

    def __enter__(self) -> None:
        super().__init__(True, self._check_nan)
