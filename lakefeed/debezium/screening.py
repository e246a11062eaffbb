"""What is refused before any parser sees it: bytes that are no text, and nesting past the limit."""

import re

import numpy as np
import pyarrow as pa

MAX_DEPTH = 64
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"?', re.DOTALL)


def screened(values: pa.Array, depth: int = MAX_DEPTH) -> tuple[pa.Array, dict[int, str]]:
    """The values as text, and why some cannot be used."""
    refused = dict.fromkeys(too_deep(values, depth), "nested too deeply")
    try:
        return values.cast(pa.string()), refused
    except pa.ArrowInvalid:
        texts: list[str | None] = []
        for at, value in enumerate(values.to_pylist()):
            try:
                texts.append(None if value is None else value.decode())
            except UnicodeDecodeError:
                texts.append(None)
                refused[at] = "not UTF-8"
        return pa.array(texts, pa.string()), refused


def too_deep(bodies: pa.Array, limit: int = MAX_DEPTH) -> list[int]:
    """The bodies nested past the limit. Few have enough brackets to be looked at."""
    if not len(bodies) or bodies.buffers()[2] is None:
        return []
    ends = np.frombuffer(bodies.buffers()[1], np.int32, len(bodies) + 1, 4 * bodies.offset)
    if np.diff(ends).max() <= limit:
        return []
    opens = np.frombuffer(bodies.buffers()[2], np.uint8, ends[-1]) | 0x20 == ord("{")
    if np.count_nonzero(opens) - np.count_nonzero(opens[ends[:-1][np.diff(ends) > 0]]) < limit:  # flat rows
        return []
    suspects = np.flatnonzero(np.diff(np.searchsorted(np.flatnonzero(opens), ends)) > limit)
    return [int(index) for index in suspects if _depth(bodies[index].as_py()) > limit]


def _depth(body: bytes) -> int:
    folded = np.frombuffer(_STRING.sub(b"0", body), np.uint8) | 0x20
    steps = (folded == ord("{")).view(np.int8) - (folded == ord("}")).view(np.int8)
    return int(np.cumsum(steps[steps != 0], dtype=np.int32).max(initial=0))
