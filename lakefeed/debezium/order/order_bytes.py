"""An order is four big-endian words: epoch, log position, place within that position, and rank with offset."""

import struct
from enum import IntEnum

import numpy as np
import pyarrow as pa

from lakefeed.model.arrays import Ints

# An order's first three words.
Place = tuple[int, int, int]

END_OF_POSITION = (1 << 63) - 1
_RANK_SHIFT = 56


class Rank(IntEnum):
    """What wins at one place."""

    READ = 0  # a snapshot row or a repeat
    CHANGE = 1
    LOAD = 2


def pack(places: Ints, rank: Ints, offset: Ints) -> pa.Array:
    """`places` has three columns."""
    words = np.column_stack((places, rank << _RANK_SHIFT | offset)).astype(">u8")
    buffers = [None, pa.py_buffer(words)]
    return pa.FixedSizeBinaryArray.from_buffers(pa.binary(32), len(words), buffers).cast(pa.binary())


def first_at(place: Place) -> bytes:
    """The order below every event at a place."""
    return struct.pack(">4Q", *place, 0)


def place_of(order: bytes) -> Place:
    return struct.unpack(">3Q", order[:24].ljust(24, b"\0"))


def load_after(order: bytes, loaded_ms: int) -> bytes:
    """The order of rows that were loaded once every event at the place of `order` had happened."""
    return struct.pack(">4Q", *place_of(order), Rank.LOAD << _RANK_SHIFT | loaded_ms)


def heights(places: Ints) -> Ints:
    """One number for each row of words, which compare as the rows do."""
    rows = np.lexsort(places.T[::-1])
    found = np.empty(len(places), np.int64)
    found[rows] = np.cumsum(np.append(False, (np.diff(places[rows], axis=0) != 0).any(axis=1)))
    return found


def goes_back(places: Ints) -> bool:
    """Whether any row of words is below the row before it."""
    undecided = np.ones(len(places) - 1, bool)
    for word in places.T:
        step = np.diff(word)
        if (undecided & (step < 0)).any():
            return True
        undecided &= step == 0
    return False


def highest_so_far(values: Ints) -> Ints:
    """For each value, the index of the greatest up to and including it. Of equal ones, the last."""
    is_highest = values == np.maximum.accumulate(values)
    found: Ints = np.maximum.accumulate(np.where(is_highest, np.arange(len(values)), 0))
    return found
