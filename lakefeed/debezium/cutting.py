"""Cuts envelopes into their parts without parsing them, which is several times faster.

The row images are not checked here. A column that is itself named `after` or `source` may lead to a wrong cut, but
then to an image that is not valid JSON, which the envelope reader reports.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.debezium.envelopes import NUMBERS
from lakefeed.debezium.framing import ENVELOPE
from lakefeed.debezium.screening import MAX_DEPTH, screened
from lakefeed.debezium.templates import FIXED, LONGEST_TAIL, SOURCE, Bytes, Template, template_of
from lakefeed.debezium.timeline import Flags, Ints

_AFTER, _NULL = b',"after":', b"null"
_MOST_TEMPLATES = 100  # tails that hold the statement's text are all different
# A piece stays in the processor's cache while it is cut.
_PIECE_ROWS, _SMALL_PIECE_ROWS, _PIECE_BYTES = 2048, 512, 4 << 20
_WITH_ROW = np.frombuffer(b"cur", np.uint8)


class _Match(NamedTuple):
    template: Template
    rows: Ints
    letters: Bytes  # the template's picks, of each row


def cut(bodies: pa.ChunkedArray, wanted: Flags, with_before: bool) -> pa.Table | None:
    """The parts of those wanted envelopes that fit a template, with their indexes as `record`.

    Only a delete keeps its `before`, unless `with_before`.
    """
    cutter, wanted = _Cutter(with_before), wanted & pc.starts_with(bodies, ENVELOPE).fill_null(False).to_numpy()
    for start, piece in _pieces(bodies):
        cutter.add(piece, wanted[start : start + len(piece)], start)
    return cutter.parts()


class _Cutter:
    def __init__(self, with_before: bool) -> None:
        self._with_before = with_before
        self._templates: dict[int, list[Template]] = defaultdict(list)  # by size
        self._attempts = 0
        self._matches: dict[Template, list[_Match]] = defaultdict(list)
        self._images: list[pa.RecordBatch] = []

    def add(self, bodies: pa.Array, wanted: Flags, first: int) -> None:
        if not wanted.any():
            return
        edges = np.frombuffer(bodies.buffers()[1], np.int32, len(bodies) + 1, 4 * bodies.offset).astype(np.int64)
        data = np.frombuffer(bodies.buffers()[2], np.uint8)[edges[0] : edges[-1]]
        if len(data) > _PIECE_BYTES:
            half = len(bodies) // 2
            for part in (slice(0, half), slice(half, None)) if half else ():
                self.add(bodies[part], wanted[part], first + part.start)
            return
        starts, ends = edges[:-1] - edges[0], edges[1:] - edges[0]
        middles, tails = _image_ends(data, starts, ends)
        before, after = _Images(data, starts + len(ENVELOPE), middles), _Images(data, middles + len(_AFTER), tails)
        ops = np.zeros(len(ends), np.uint8)
        for template, rows, letters in self._match(data, tails, ends, wanted & before.plausible & after.plausible):
            self._matches[template].append(_Match(template, rows + first, letters))
            ops[rows] = letters[:, template.varying["op"].start]
        deletes = (ops == ord("d")) & ~after.present
        index = np.flatnonzero(deletes | np.isin(ops, _WITH_ROW) & after.present)
        images = [before.bytes(index, deletes | self._with_before), after.bytes(index, after.present)]
        (befores, refused), (afters, also_refused) = (screened(image, MAX_DEPTH - 1) for image in images)
        found = pa.RecordBatch.from_arrays([befores, afters, index + first], ["before", "after", "record"])
        if refused := refused | also_refused:
            found = found.filter(~np.isin(np.arange(len(found)), list(refused)))
        self._images.append(found)

    def parts(self) -> pa.Table | None:
        if not any(self._images):
            return None
        table = pa.Table.from_batches(self._images)
        index = table["record"].to_numpy()
        matches = []
        for template, own in self._matches.items():
            rows, letters = np.concatenate([m.rows for m in own]), np.concatenate([m.letters for m in own])
            place = np.minimum(np.searchsorted(index, rows), len(index) - 1)
            kept = index[place] == rows
            matches.append(_Match(template, place[kept], letters if kept.all() else letters[kept]))
        for name, column in _members(matches, len(table)).items():
            table = table.append_column(name, column)
        return table

    def _match(self, data: Bytes, tails: Ints, ends: Ints, wanted: Flags) -> Iterator[_Match]:
        sizes = np.where(wanted & (ends - tails <= LONGEST_TAIL), ends - tails, 0)
        for size in (np.flatnonzero(np.bincount(sizes)[1:]) + 1).tolist():
            rows = np.flatnonzero(sizes == size)
            texts = np.ndarray((len(data) - size + 1, size), np.uint8, data, strides=(1, 1))[tails[rows]]
            while len(rows):
                if (template := self._template(texts[:1])) is None:
                    if self._attempts >= _MOST_TEMPLATES:
                        break
                    rows, texts = rows[1:], texts[1:]
                    continue
                fitting = template.fit(texts)
                yield _Match(template, rows[fitting], texts.take(template.picks, axis=1)[fitting])
                rows, texts = rows[~fitting], texts[~fitting]

    def _template(self, tail: Bytes) -> Template | None:
        known = self._templates[tail.size]
        found = next((template for template in known if template.fit(tail)[0]), None)
        if found is None and self._attempts < _MOST_TEMPLATES:
            self._attempts += 1
            if found := template_of(tail.tobytes()):
                known.append(found)
        return found


class _Images:
    def __init__(self, data: Bytes, starts: Ints, ends: Ints) -> None:
        self._data, self._starts, self._ends = data, starts, ends
        self.present = (data.take(starts, mode="clip") == ord("{")) & (data.take(ends - 1, mode="clip") == ord("}"))
        self.present &= starts < ends
        self.plausible = self.present | (ends - starts == len(_NULL)) & _holds(data, starts, _NULL)

    def bytes(self, index: Ints, wanted: Flags) -> pa.Array:
        """The bytes between the images become values too, so that Arrow copies out the right ones in one call."""
        edges = np.zeros(2 * len(index) + 1, np.int32)
        edges[1::2], edges[2::2] = self._starts[index], self._ends[index]
        buffers = [None, pa.py_buffer(edges), pa.py_buffer(self._data)]
        odd = pa.array(np.arange(1, len(edges) - 1, 2), mask=~(self.present & wanted)[index])
        return pa.Array.from_buffers(pa.binary(), len(edges) - 1, buffers).take(odd)


def _pieces(bodies: pa.ChunkedArray) -> Iterator[tuple[int, pa.Array]]:
    start = end = 0
    for chunk in bodies.chunks:
        end += len(chunk)
        if end - start >= _SMALL_PIECE_ROWS or end == len(bodies):
            whole = chunk if end - start == len(chunk) else bodies[start:end].combine_chunks()
            yield from ((start + at, whole[at : at + _PIECE_ROWS]) for at in range(0, len(whole), _PIECE_ROWS))
            start = end


def _image_ends(data: Bytes, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Where each `before` ends, and each `after`. With no such place, the envelope's end stands in."""
    closed = np.flatnonzero(data == ord("}")) + 1
    following = _texts_at(data, closed, 8).view("<u8")

    def end_of_image(images: Ints, then: bytes) -> Ints:
        places = np.append(closed[following == int.from_bytes(then[:8], "little")], len(data))
        found = places.take(np.searchsorted(places, images), mode="clip")
        return np.minimum(np.where(data.take(images, mode="clip") == ord("n"), images + len(_NULL), found), ends)

    middles = end_of_image(starts + len(ENVELOPE), _AFTER)
    middles = np.where(_holds(data, middles, _AFTER), middles, ends)
    return middles, end_of_image(middles + len(_AFTER), SOURCE)


def _texts_at(data: Bytes, places: Ints, size: int) -> np.ndarray:
    """A place too near the end gives the last bytes, where no cut can be since a tail must follow."""
    texts = np.ndarray(len(data) - size + 1, f"V{size}", data, strides=1)
    return np.asarray(texts[np.minimum(places, len(texts) - 1)])


def _holds(data: Bytes, places: Ints, text: bytes) -> Flags:
    return np.asarray(_texts_at(data, places, len(text)).view(f"S{len(text)}") == text)


def _members(matches: list[_Match], count: int) -> dict[str, pa.Array]:
    def having(name: str) -> list[tuple[Ints, Bytes]]:
        return [(rows, letters[:, own.varying[name]]) for own, rows, letters in matches if name in own.varying]

    columns = {name: _texts(having(name), count) for name in ("op", "sequence")}
    columns |= {name: _numbers(having(name), count) for name in ("stamped", *NUMBERS)}
    which = np.empty(count, np.int8)
    for number, match in enumerate(matches):
        which[match.rows] = number
    for name in FIXED:
        values = pa.array([match.template.fixed.get(name) for match in matches], pa.string())
        columns[name] = pa.DictionaryArray.from_arrays(which, values)
    return columns


def _texts(found: list[tuple[Ints, Bytes]], count: int) -> pa.Array:
    padded = np.zeros((count, max((letters.shape[1] for _, letters in found), default=1)), np.uint8)
    for rows, letters in found:
        padded[rows, : letters.shape[1]] = letters
    used = padded > 0
    edges = np.append(0, used.sum(axis=1).cumsum()).astype(np.int32)
    valid = np.packbits(used[:, 0], bitorder="little")
    return pa.Array.from_buffers(pa.string(), count, list(map(pa.py_buffer, (valid, edges, padded[used]))))


def _numbers(found: list[tuple[Ints, Bytes]], count: int) -> pa.Array:
    values = np.full(count, -1)
    for rows, digits in found:
        values[rows] = np.einsum("ij,j->i", digits - ord("0"), 10 ** np.arange(digits.shape[1])[::-1])
    return pa.array(values, mask=values < 0 if values.min() < 0 else None)
