"""What is refused before any parser sees it: bytes that are no text, nesting past the limit, and trailing commas."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

MAX_DEPTH = 64
MALFORMED = "not valid JSON"
_TRAILING_COMMA = re.compile(rb",\s*[\]}]")
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"?', re.DOTALL)


def edges_of(values: pa.Array) -> np.ndarray:
    """Where each value starts in the array's bytes, and where the last ends."""
    return np.frombuffer(values.buffers()[1], np.int32, len(values) + 1, 4 * values.offset)


def blocks(values: pa.ChunkedArray) -> Iterator[bytes]:
    """The values end to end, to be searched many at a time."""
    for chunk in values.chunks:
        if len(chunk) and (data := chunk.buffers()[2]):
            edges = edges_of(chunk)
            yield data[int(edges[0]) : int(edges[-1])].to_pybytes()


def screened(values: pa.Array, depth: int = MAX_DEPTH) -> tuple[pa.Array, dict[int, str]]:
    """The values as text, and why some cannot be used."""
    refused = dict.fromkeys(_with_trailing_commas(values), MALFORMED)
    refused |= dict.fromkeys(too_deep(values, depth), "nested too deeply")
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
    ends = edges_of(bodies)
    if np.diff(ends).max() <= limit:
        return []
    opens = np.frombuffer(bodies.buffers()[2], np.uint8, ends[-1]) | 0x20 == ord("{")
    if np.count_nonzero(opens) - np.count_nonzero(opens[ends[:-1][np.diff(ends) > 0]]) < limit:  # flat rows
        return []
    suspects = np.flatnonzero(np.diff(np.searchsorted(np.flatnonzero(opens), ends)) > limit)
    return [int(index) for index in suspects if _depth(bodies[index].as_py()) > limit]


def _with_trailing_commas(bodies: pa.Array) -> list[int]:
    """DuckDB accepts them, and other readers of raw do not."""
    if not len(bodies) or bodies.buffers()[2] is None:
        return []
    ends = edges_of(bodies)
    text = np.frombuffer(bodies.buffers()[2], np.uint8, ends[-1])[ends[0] :]
    before_closing = np.flatnonzero(text[1:] | 0x20 == ord("}"))
    found = text.take(before_closing)
    places = before_closing[(found == ord(",")) | (found <= ord(" "))] + ends[0]
    suspects = np.unique(np.searchsorted(ends, places, "right") - 1).tolist()
    return [at for at in suspects if _TRAILING_COMMA.search(_STRING.sub(b"0", bodies[at].as_py() or b""))]


def _depth(body: bytes) -> int:
    folded = np.frombuffer(_STRING.sub(b"0", body), np.uint8) | 0x20
    steps = (folded == ord("{")).view(np.int8) - (folded == ord("}")).view(np.int8)
    return int(np.cumsum(steps[steps != 0], dtype=np.int32).max(initial=0))
