"""How an agent ends when it is signalled."""

import signal

__all__ = ["SignalException"]


class SignalException(Exception):
    """The agent got the signal `sigval`, and has passed it on to its ranks."""

    def __init__(self, msg: str, sigval: signal.Signals) -> None:
        super().__init__(msg)
        self.sigval = sigval
