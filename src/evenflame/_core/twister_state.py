"""The state of PyTorch's CPU generator, a Mersenne Twister, as checkpoints hold it."""

from __future__ import annotations

import hashlib
import struct

import numpy as np

_LAYOUT = struct.Struct("<qiiQ4992xq8x8s16x")
"""The seed, the words left, whether it is seeded, the next word, 624 words, and then numbers for normal draws.

PyTorch ignores two of the last, so files written here keep our count of draws and a mark in them.
"""
SIZE = _LAYOUT.size
_WORDS = slice(24, 24 + 8 * 624)
_MARK = b"efdraws1"


def encode(seed: int, draws: int) -> bytes:
    """A state that PyTorch accepts, and from which `decode` gets the very same seed and count."""
    state = bytearray(_LAYOUT.pack(seed, 1, 1, 0, draws, _MARK))
    # The count is mixed in, so that a run resumed on PyTorch does not repeat the draws of its first epoch.
    twister = np.random.RandomState((seed + draws * 0x9E3779B9) % (1 << 32))
    state[_WORDS] = twister.get_state(legacy=False)["state"]["key"].astype("<u8").tobytes()
    return bytes(state)


def decode(state: bytes) -> tuple[int, int, bool]:
    """A seed and a count of draws, and whether they are those that `encode` was given."""
    seed, left, is_seeded, position, draws, mark = _LAYOUT.unpack(state)
    if not (is_seeded and 0 < left <= 624 and position <= 624):
        raise RuntimeError(f"set_state: these {SIZE} bytes are not the state of a CPU generator.")
    if mark == _MARK:
        return seed, draws, True
    # Each state picks its own far-off point in the seed's stream. One that is just seeded starts at the beginning.
    point = int.from_bytes(hashlib.sha256(state[: _WORDS.stop]).digest()[:7])
    return seed, point if position else 0, False
