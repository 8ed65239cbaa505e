"""Random generators. One is a seed and a count of the operators that have drawn from it."""

from __future__ import annotations

import operator
import os
import struct
import warnings
from typing import Any, Self

from evenflame._core import devices, dtypes, twister_state
from evenflame._core.modes import modes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor

_STATE = struct.Struct("<4sIqq")
"""A mark, the format's version, the seed and the number of draws."""
_MARK, _STATE_VERSION = b"efrg", 1
_FIRST_SEED = 67280421310721
_SEEDS = 1 << 64
_OTHER_STREAM = (
    "this generator state is PyTorch's, whose random stream differs from evenflame's. The run goes on from a point "
    "that the state determines, so it is repeatable, but it will not draw the numbers that PyTorch would have."
)


class Generator:
    """A stream of random numbers. The same seed gives the same numbers on any CPU and any number of threads."""

    __module__ = "evenflame"

    def __init__(self, device: Any = "cpu") -> None:
        self.device = devices.usable_device(device)
        self._seed, self._draws = _FIRST_SEED, 0

    def manual_seed(self, seed: int) -> Self:
        """Start the stream of `seed` from its beginning."""
        seed = operator.index(seed)
        if not -_SEEDS // 2 <= seed < _SEEDS:
            raise ValueError(f"manual_seed: the seed must fit in 64 bits, but got {seed}.")
        self._expose()
        self._seed, self._draws = (seed + _SEEDS // 2) % _SEEDS - _SEEDS // 2, 0
        return self

    def seed(self) -> int:
        """Take a seed from the operating system, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """Return the seed."""
        self._expose()
        return self._seed % _SEEDS

    def get_state(self) -> Tensor:
        """Return the state as a tensor of bytes, which `set_state` takes."""
        self._expose()
        state = _STATE.pack(_MARK, _STATE_VERSION, self._seed, self._draws)
        return ops.tensor(list(state), dtype=dtypes.uint8, device="cpu")

    def set_state(self, new_state: Tensor) -> Self:
        """Continue from where `get_state` was called. A state of PyTorch's starts a stream of ours, with a warning."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtypes.uint8:
            raise TypeError("set_state: a generator's state is a tensor of uint8, as get_state returns it.")
        state = new_state._array().tobytes()
        if len(state) == twister_state.SIZE:
            seed, draws, is_exact = twister_state.decode(state)
            if not is_exact:
                warnings.warn(_OTHER_STREAM, stacklevel=2)
            state = _STATE.pack(_MARK, _STATE_VERSION, seed, draws)
        if len(state) != _STATE.size or not state.startswith(_MARK):
            raise RuntimeError(f"set_state: these {len(state)} bytes are not the state of a CPU generator.")
        _, version, seed, draws = _STATE.unpack(state)
        if version != _STATE_VERSION:
            raise RuntimeError(f"set_state: this state has format version {version}, which needs a newer evenflame.")
        self._expose()
        self._seed, self._draws = seed, draws
        return self

    def clone_state(self) -> Generator:
        """Return an independent generator that continues as this one does."""
        return Generator(self.device).set_state(self.get_state())

    def __setstate__(self, state: dict[str, Any] | tuple[int, Any, Tensor]) -> None:
        if isinstance(state, dict):
            vars(self).update(state)
        else:  # PyTorch's form: the seed, an offset that only GPUs have, and the whole state.
            self.set_state(state[2])

    def _expose(self) -> None:
        for interpreter in modes.stack.interpreters:
            interpreter.used_state(self)


default_generator = Generator()
default_generator.seed()


def next_draw(generator: Generator | None = None) -> tuple[int, int]:
    """Advance by one call. The seed and the draw's number are the last two operands of a `takes_draw` primitive."""
    if generator is None:
        generator = default_generator
    elif not isinstance(generator, Generator):
        raise TypeError(f"generator must be a Generator, but got {type(generator).__name__}.")
    # With no call between the read and the write, the interpreter does not switch threads there.
    draw = generator._seed, generator._draws
    generator._draws += 1
    for interpreter in modes.stack.interpreters:
        interpreter.drew(generator, draw)
    return draw
