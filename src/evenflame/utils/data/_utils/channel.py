"""Messages between a loader and a worker. Tensors travel beside the pickle, straight into their new memory."""

from __future__ import annotations

import io
import pickle
import socket
from collections.abc import Callable, Iterable
from typing import Any

from evenflame._core.devices import contiguous_format
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor

_SECONDS_BETWEEN_CHECKS = 0.1


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.contents: list[Any] = []

    def persistent_id(self, x: Any) -> Any:
        if type(x) is not Tensor or x.is_meta or vars(x):
            return None
        # A copy, since a view would bring all of its storage, and a dataset may reuse its buffer.
        self.contents.append(_bytes_of(x.detach().clone(memory_format=contiguous_format)))
        return tuple(x.shape), x.dtype, x.requires_grad


class _Unpacker(pickle.Unpickler):
    receive_tensor: Callable[..., Tensor]

    def persistent_load(self, description: Any) -> Tensor:
        return self.receive_tensor(*description)


def _bytes_of(x: Tensor) -> memoryview:
    return x._storage.as_bytes()[: x.nbytes].data


def pack(message: Any) -> list[Any]:
    packer = _Packer(file := io.BytesIO())
    packer.dump(message)
    return [file.tell().to_bytes(8) + file.getvalue(), *packer.contents]


class Channel:
    """One end of a socket pair. It calls `check`, which may raise, all the while that it waits."""

    def __init__(self, end: socket.socket, check: Callable[[], None]) -> None:
        self.end, self.check = end, check
        end.settimeout(_SECONDS_BETWEEN_CHECKS)

    def send(self, pieces: Iterable[Any]) -> None:
        for piece in pieces:
            self._move(self.end.send, memoryview(piece))

    def receive(self) -> Any:
        self._move(self.end.recv_into, memoryview(length := bytearray(8)))
        self._move(self.end.recv_into, memoryview(body := bytearray(int.from_bytes(length))))
        unpickler = _Unpacker(io.BytesIO(body))
        unpickler.receive_tensor = self._receive_tensor
        return unpickler.load()

    def _receive_tensor(self, shape: tuple[int, ...], dtype: Any, requires_grad: bool) -> Tensor:
        x = ops.empty(shape, dtype=dtype, device="cpu", requires_grad=requires_grad)
        self._move(self.end.recv_into, _bytes_of(x))
        return x

    def _move(self, transfer: Callable[[memoryview], int], rest: memoryview) -> None:
        while rest:
            try:
                moved = transfer(rest)
            except TimeoutError:
                self.check()
                continue
            if not moved:
                raise ConnectionError("the other process has gone.")
            rest = rest[moved:]
