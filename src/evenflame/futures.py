"""Values that are not ready yet, such as the results of asynchronous collectives."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

__all__ = ["Future", "collect_all", "wait_all"]

_Value = TypeVar("_Value")
_Next = TypeVar("_Next")


class Future(Generic[_Value]):
    """A value that `set_result` will supply. A collective's future is completed by waiting for it, or by `done`."""

    def __init__(self, *, devices: Sequence[Any] | None = None) -> None:
        if devices:
            raise ValueError("Future: devices name GPUs, and must be None.")
        self._state = concurrent.futures.Future[_Value]()
        self._sources: Sequence[Callable[[bool], object]] = ()
        """Each moves the work behind this future along: to its end if given True, and else without waiting."""

    def _advance(self, blocks: bool) -> None:
        for source in self._sources:
            if not self._state.done():
                source(blocks)

    def done(self) -> bool:
        """Return whether it has a value or an error."""
        self._advance(False)
        return self._state.done()

    def wait(self) -> _Value:
        """Wait, and return the value or raise the error."""
        self._advance(True)
        return self._state.result()

    def value(self) -> _Value:
        """Return the value of a future that is done."""
        if not self.done():
            raise RuntimeError("value: the future is not done. Use wait().")
        return self._state.result()

    def set_result(self, result: _Value) -> None:
        """Complete it, and run its callbacks."""
        self._check_pending()
        self._state.set_result(result)

    def set_exception(self, result: BaseException) -> None:
        """Complete it with an error, which `wait` and `value` raise."""
        self._check_pending()
        self._state.set_exception(result)

    def _check_pending(self) -> None:
        if self._state.done():
            raise RuntimeError("a future can be completed only once.")

    def _complete_with(self, compute: Callable[[], _Value]) -> None:
        try:
            value = compute()
        except Exception as error:
            self.set_exception(error)
        else:
            self.set_result(value)

    def add_done_callback(self, callback: Callable[[Future[_Value]], object]) -> None:
        """Call `callback(self)` once it is done."""
        self._state.add_done_callback(lambda _: callback(self))

    def then(self, callback: Callable[[Future[_Value]], _Next]) -> Future[_Next]:
        """Return the future of `callback(self)`, which is called once this one is done."""
        following = Future[_Next]()
        following._sources = [self._advance]
        self.add_done_callback(lambda _: following._complete_with(lambda: callback(self)))
        return following


def collect_all(futures: Sequence[Future[Any]]) -> Future[list[Future[Any]]]:
    """Return a future that is done once all of these are, and whose value is the list of them."""
    listed, whole = list(futures), Future[list[Future[Any]]]()
    whole._sources = [future._advance for future in listed]

    def await_from(first: int) -> None:
        for at in range(first, len(listed)):
            if not listed[at]._state.done():
                listed[at].add_done_callback(lambda _, following=at + 1: await_from(following))  # type: ignore[misc]
                return
        whole.set_result(listed)

    await_from(0)
    return whole


def wait_all(futures: Sequence[Future[Any]]) -> list[Any]:
    """Wait for all of these, and return their values."""
    return [future.wait() for future in collect_all(futures).wait()]
