"""Checks on many records' bytes at once, for what a JSON parser lets through or would choke on."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

MAX_DEPTH = 64
MALFORMED = "not valid JSON"
TOO_DEEP = "nested too deeply"
TOO_LARGE = "larger than ingest.max_record_size"
JSON_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"?', re.DOTALL)

_TRAILING_COMMA = re.compile(rb",\s*[\]}]")
_SQUARE_TO_CURLY = 0x20  # With this bit set, [ and ] become { and }, so that one comparison finds both kinds.


def edges_of(values: pa.Array) -> np.ndarray:
    """Where each value starts in the array's bytes, and where the last one ends."""
    return np.frombuffer(values.buffers()[1], np.int32, len(values) + 1, 4 * values.offset)


def joined_chunks(values: pa.ChunkedArray) -> Iterator[bytes]:
    """The values of each chunk end to end. One search in that is much quicker than one in each value."""
    for chunk in values.chunks:
        yield _bytes_of(chunk)[0].tobytes()


def unreadable(values: pa.Array) -> dict[int, str]:
    """The cause for each value that is not UTF-8 or is nested too deeply, by its index."""
    return as_strings(values)[1]


def as_strings(values: pa.Array) -> tuple[pa.Array, dict[int, str]]:
    """The values as strings, with null for those that are not UTF-8; and what `unreadable` gives."""
    refused = dict.fromkeys(too_deep(values), TOO_DEEP)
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


def too_deep(values: pa.Array) -> list[int]:
    """The indexes of the values that are nested past `MAX_DEPTH`. Only those with that many brackets are looked at."""
    data, edges = _bytes_of(values)
    if np.diff(edges).max(initial=0) <= MAX_DEPTH:
        return []
    folded = data | _SQUARE_TO_CURLY
    openings = np.flatnonzero(np.equal(folded, ord("{"), out=folded.view(bool)))
    suspects = np.flatnonzero(np.diff(np.searchsorted(openings, edges)) > MAX_DEPTH).tolist()
    return [at for at in suspects if _depth(values[at].as_py() or b"") > MAX_DEPTH]


def with_trailing_commas(values: pa.Array) -> dict[int, str]:
    """For keys, which only DuckDB parses. It accepts such a comma, and other readers of the raw table do not."""
    data, edges = _bytes_of(values)
    before_closing = np.flatnonzero(data[1:] | _SQUARE_TO_CURLY == ord("}"))
    found = data.take(before_closing)
    places = before_closing[(found == ord(",")) | (found <= ord(" "))]
    suspects = np.unique(np.searchsorted(edges, places, "right") - 1).tolist()
    return {at: MALFORMED for at in suspects if _TRAILING_COMMA.search(_without_strings(values[at].as_py() or b""))}


def _bytes_of(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The values' bytes end to end, and their edges within those."""
    if not len(values) or values.buffers()[2] is None:
        return np.zeros(0, np.uint8), np.zeros(len(values) + 1, np.int32)
    edges = edges_of(values)
    return np.frombuffer(values.buffers()[2], np.uint8)[edges[0] : edges[-1]], edges - edges[0]


def _without_strings(text: bytes) -> bytes:
    return JSON_STRING.sub(b"0", text)


def _depth(text: bytes) -> int:
    folded = np.frombuffer(_without_strings(text), np.uint8) | _SQUARE_TO_CURLY
    steps = (folded == ord("{")).view(np.int8) - (folded == ord("}")).view(np.int8)
    return int(np.cumsum(steps[steps != 0], dtype=np.int32).max(initial=0))
