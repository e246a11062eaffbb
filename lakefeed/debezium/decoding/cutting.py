"""Cuts envelopes into their parts without parsing them, which is several times faster.

The row images are not checked here. A column that is itself named `after` or `source` may lead to a wrong cut, but
then to an image that is not valid JSON, which the envelope reader reports.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.debezium.decoding.tails import Tails
from lakefeed.debezium.decoding.templates import SOURCE, Bytes
from lakefeed.debezium.formats.framing import ENVELOPE
from lakefeed.debezium.formats.screening import MAX_DEPTH, edges_of, screened
from lakefeed.model.arrays import Flags, Ints

_AFTER, _NULL = b',"after":', len("null")
# A piece stays in the processor's cache while it is cut.
_PIECE_ROWS, _SMALL_PIECE_ROWS, _PIECE_BYTES = 4096, 512, 6 << 20
_WITH_ROW = np.isin(np.arange(256), list(b"cur"))
_WORD = 8  # bytes that are compared as one number


class _Images(NamedTuple):
    starts: Ints
    ends: Ints
    present: Flags  # not null
    found: Flags  # what should follow it does


def cut(bodies: pa.ChunkedArray, wanted: Flags, with_before: bool) -> pa.Table | None:
    """What `parts.parse` gives, for those wanted envelopes that fit a template. Their indexes are in `record`."""
    tails, wanted = Tails(len(bodies)), wanted & pc.starts_with(bodies, ENVELOPE).fill_null(False).to_numpy()
    pieces = (_cut(tails, piece, wanted[at : at + len(piece)], at, with_before) for at, piece in _pieces(bodies))
    if not (found := list(filter(None, pieces))):
        return None
    table = pa.Table.from_batches(found)
    flags = dict.fromkeys(("malformed", "rewritten"), pa.repeat(False, len(table)))
    for name, column in (tails.columns(table["record"].to_numpy()) | flags).items():
        table = table.append_column(name, column)
    return table


def _pieces(bodies: pa.ChunkedArray) -> Iterator[tuple[int, pa.Array]]:
    def halved(start: int, piece: pa.Array) -> Iterator[tuple[int, pa.Array]]:
        edges = edges_of(piece)
        if len(piece) <= _PIECE_ROWS and edges[-1] - edges[0] <= _PIECE_BYTES:
            yield start, piece
        elif half := len(piece) // 2:  # one that is so large by itself is left to the parser
            yield from halved(start, piece[:half])
            yield from halved(start + half, piece[half:])

    start = end = 0
    for chunk in bodies.chunks:
        end += len(chunk)
        if end - start >= _SMALL_PIECE_ROWS or start < end == len(bodies):
            yield from halved(start, chunk if end - start == len(chunk) else bodies[start:end].combine_chunks())
            start = end


def _cut(tails: Tails, bodies: pa.Array, wanted: Flags, first: int, with_before: bool) -> pa.RecordBatch | None:
    if not wanted.any():
        return None
    edges = edges_of(bodies).astype(np.int64)
    text = _Text(np.frombuffer(bodies.buffers()[2], np.uint8)[edges[0] : edges[-1]])
    starts, ends = edges[:-1] - edges[0], edges[1:] - edges[0]
    before, after = text.images(starts, ends)
    tails.match(text.bytes, after.ends, ends, wanted & before.found & after.found, first)
    op = tails.ops[first : first + len(bodies)]
    deletes = (op == ord("d")) & ~after.present
    rows = np.flatnonzero(deletes | _WITH_ROW.take(op) & after.present)
    if not len(rows):
        return None
    images = {"image": _Images(*(np.where(deletes, *both) for both in zip(before, after, strict=True)))}
    columns, refused = {"record": rows + first}, list[int]()
    for name, own in (images | {"before": before} if with_before else images).items():
        columns[name], causes = screened(text.take(own, rows), MAX_DEPTH - 1)
        refused += causes
    found = pa.record_batch(columns)
    return found.filter(~np.isin(np.arange(len(rows)), refused)) if refused else found


class _Text:
    """Envelopes, end to end."""

    def __init__(self, data: Bytes) -> None:
        self.bytes = data
        self._words = np.ndarray(len(data) - _WORD + 1, f"V{_WORD}", data, strides=1)

    def images(self, starts: Ints, ends: Ints) -> tuple[_Images, _Images]:
        """Each envelope's `before` and its `after`."""
        closed = self._last_braces() + 1
        following = self._word_at(closed)

        def image(starts: Ints, then: bytes) -> _Images:
            places = np.append(closed[following == _number(then)], len(self.bytes))
            present = self._at(starts) == ord("{")
            image_ends = np.where(present, places.take(np.searchsorted(places, starts), mode="clip"), starts + _NULL)
            found, absent = image_ends < ends, np.flatnonzero(~present)
            found[absent] &= self._word_at(starts[absent]) == _number(b"null" + then)
            found[absent] &= self._word_at(image_ends[absent]) == _number(then)
            return _Images(starts, image_ends, present, found & (self._at(image_ends + _WORD) == then[_WORD]))

        before = image(starts + len(ENVELOPE), _AFTER)
        return before, image(before.ends + len(_AFTER), SOURCE)

    def take(self, images: _Images, rows: Ints) -> pa.Array:
        """The bytes between the images become values too, so that Arrow copies out the right ones in one call."""
        edges, present = np.empty(2 * len(rows), np.int32), images.present[rows]
        edges[::2], edges[1::2] = images.starts[rows], images.ends[rows]
        buffers = [None, pa.py_buffer(edges), pa.py_buffer(self.bytes)]
        even = pa.array(np.arange(0, len(edges), 2), mask=None if present.all() else ~present)
        return pa.Array.from_buffers(pa.binary(), len(edges) - 1, buffers).take(even)

    def _at(self, places: Ints) -> Bytes:
        return self.bytes.take(places, mode="clip")

    def _word_at(self, places: Ints) -> np.ndarray:
        """A place too near the end gives the last bytes, where no cut can be since a tail must follow."""
        return np.asarray(self._words[np.minimum(places, len(self._words) - 1)].view("<u8"))

    def _last_braces(self) -> Ints:
        """The last closing brace of every eight bytes. That finds the end of an image, since none follows so soon."""
        words = (self.bytes[: len(self.bytes) // _WORD * _WORD] == ord("}")).view("<i8")
        found = np.flatnonzero(words != 0)
        return np.asarray(found * _WORD + (np.frexp(words.take(found))[1] >> 3))


def _number(text: bytes) -> int:
    return int.from_bytes(text[:_WORD], "little")
