"""Parses envelopes with msgspec. The row images are checked as JSON but not built, and keep their text."""

import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import count, groupby
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.debezium.formats.framing import Unusable
from lakefeed.debezium.formats.screening import JSON_STRING, MALFORMED, TOO_DEEP, unreadable
from lakefeed.debezium.source_block import Number, SourceBlock, SourceBlocks, Text, as_text, texts, whole_numbers

BAD_ENVELOPE = "malformed envelope or schema"

_SLICE_RECORDS = 4096  # so few that their Python objects stay in the processor's cache
_NULL = msgspec.Raw(b"null")
# JSON has no such numbers, but some producers write them, and every reader of the raw table takes them.
_STRING_OR_NON_FINITE = re.compile(rb"%b|(NaN|-?Infinity)" % JSON_STRING.pattern, re.DOTALL)
_QUOTE_MARK = uuid.uuid4().hex.encode()  # which no record holds
_QUOTED_NON_FINITE = re.compile(rb'"%b([-A-Za-z]+)"' % _QUOTE_MARK)

Block = TypeVar("Block")


class Envelope(msgspec.Struct, Generic[Block], gc=False):
    before: msgspec.Raw = _NULL
    after: msgspec.Raw = _NULL
    source: Block = None  # type: ignore[assignment]  # The parser fills it in where an envelope has none.
    op: Text = None
    ts_ms: Number = None


class SharedSource(NamedTuple):
    """The members of `source` that thousands of envelopes have in common. Each combination is kept once."""

    connector: str | None
    name: str | None
    db: str | None
    schema: str | None
    table: str | None
    snapshot: str | None
    made_from: str | None
    respelled: str | None
    version: str | None = None  # only where the connector's block reads it


@cache
def _shared_members(block: type[SourceBlock]) -> Callable[[SourceBlock], tuple[Text, ...]]:
    return attrgetter(*(name for name in SharedSource._fields if name in block.__struct_fields__))


@dataclass
class ParsedEnvelopes:
    """`table` has a row for each envelope that is valid JSON, in the order given, with these columns:

    record            its index among the bodies
    op                null if it is missing
    source            an index into `sources`
    connector_ts_ms   the envelope's own ts_ms
    source_ts_ms      that of its `source`
    image             the text of `after`, or of a delete's `before`
    before            its text, if the parser was asked for it
    position, within, server, lsn_only, identity, basis   as in `source_block.Positions`
    """

    table: pa.Table
    sources: list[SharedSource]
    unusable: dict[int, str]  # the cause for each of the other bodies


@dataclass(frozen=True)
class EnvelopeParser:
    """It keeps no state, so it can be sent to another process."""

    source_blocks: SourceBlocks
    with_before: bool

    def parse(self, topic: str, bodies: pa.ChunkedArray) -> ParsedEnvelopes:
        """Null bodies are passed over. Raises `TableStopped` at an envelope of an unknown connector."""
        unusable: dict[int, str] = {}
        source_numbers = defaultdict[tuple[Text, ...], int](count().__next__)  # A new key gets the next number.
        parts = []
        for start, piece in _slices(bodies):
            unusable |= {start + at: cause for at, cause in unreadable(piece).items()}
            for block, (records, envelopes) in self._by_connector(topic, start, piece, unusable).items():
                if envelopes:
                    parts.append(self._columns(block, records, envelopes, source_numbers))
        table = pa.Table.from_batches(parts or [self._columns(SourceBlock, [], [], source_numbers)])
        if (np.diff(table["record"].to_numpy()) < 0).any():  # Several kinds of connector write to the topic.
            table = table.sort_by("record")
        sources = [SharedSource(*map(as_text, members)) for members in source_numbers]
        return ParsedEnvelopes(table.combine_chunks(), sources, unusable)

    def _by_connector(
        self, topic: str, start: int, bodies: pa.Array, unusable: dict[int, str]
    ) -> dict[type[SourceBlock], tuple[list[int], list[Envelope[Any]]]]:
        """The indexes and the envelopes of each kind of connector. Adds to `unusable`.

        An envelope is first read as one of the same connector as the last, which it nearly always is.
        """
        found = defaultdict[type[SourceBlock], tuple[list[int], list[Envelope[Any]]]](lambda: ([], []))
        block = SourceBlock
        decode, names, (records, envelopes) = _decoder(block), block.connector_names, found[block]
        for at, body in enumerate(bodies.to_pylist(), start):
            if body is None or at in unusable:
                continue
            try:
                envelope = decode(body)
                is_as_expected = envelope.source is not None and envelope.source.connector in names
            except ValueError:
                is_as_expected = False
            if not is_as_expected:
                try:
                    envelope = self._of_any_connector(topic, body)
                except Unusable as cause:
                    unusable[at] = str(cause)
                    continue
                block = envelope.source.__class__
                decode, names, (records, envelopes) = _decoder(block), block.connector_names, found[block]
            records.append(at)
            envelopes.append(envelope)
        return found

    def _of_any_connector(self, topic: str, body: bytes) -> Envelope[Any]:
        try:
            envelope = _with_untyped_source(body)
            source = envelope.source or {}
            envelope.source = msgspec.convert(source, self.source_blocks.for_position(topic, source))
        except msgspec.ValidationError:
            raise Unusable(BAD_ENVELOPE) from None
        except RecursionError:
            raise Unusable(TOO_DEEP) from None
        except ValueError:
            raise Unusable(MALFORMED) from None
        return envelope

    def _columns(
        self,
        block: type[SourceBlock],
        records: list[int],
        envelopes: list[Envelope[Any]],
        source_numbers: defaultdict[tuple[Text, ...], int],
    ) -> pa.RecordBatch:
        sources = [envelope.source for envelope in envelopes]
        # Neighbours mostly share their source, and comparing with a neighbour is quicker than a look-up.
        numbers: list[int] = []
        for members, run in groupby(sources, _shared_members(block)):
            numbers += [source_numbers[members]] * len(list(run))
        columns = {
            "record": whole_numbers(records),
            "op": texts([envelope.op for envelope in envelopes]),
            "source": whole_numbers(numbers),
            "connector_ts_ms": whole_numbers([envelope.ts_ms for envelope in envelopes]),
            "source_ts_ms": block.source_times(sources),
            "image": _image_texts(
                [envelope.before if envelope.op == "d" else envelope.after for envelope in envelopes]
            ),
            **block.positions(sources).columns(),
        }
        if self.with_before:
            columns["before"] = _image_texts([envelope.before for envelope in envelopes])
        return pa.record_batch(columns)


@cache
def _decoder(source_type: type) -> Callable[[bytes], Envelope[Any]]:
    return msgspec.json.Decoder(Envelope[source_type | None]).decode  # type: ignore[valid-type]


def _with_untyped_source(body: bytes) -> Envelope[Any]:
    """Its `source` is a dict. A bare NaN or Infinity is put in quotes for msgspec, and restored in the images."""
    try:
        return _decoder(dict)(body)
    except msgspec.DecodeError:
        if b"NaN" not in body and b"Infinity" not in body:
            raise

    def quote(found: re.Match[bytes]) -> bytes:
        return b'"%b%b"' % (_QUOTE_MARK, found[1]) if found[1] else found[0]

    envelope = _decoder(dict)(_STRING_OR_NON_FINITE.sub(quote, body))
    envelope.before = msgspec.Raw(_QUOTED_NON_FINITE.sub(rb"\1", bytes(envelope.before)))
    envelope.after = msgspec.Raw(_QUOTED_NON_FINITE.sub(rb"\1", bytes(envelope.after)))
    return envelope


def with_quoted_non_finite(row: bytes) -> bytes:
    """Spells a bare NaN or Infinity as the JSON converter does, which msgspec can read."""
    if b"NaN" not in row and b"Infinity" not in row:
        return row
    return _STRING_OR_NON_FINITE.sub(lambda found: b'"%b"' % found[1] if found[1] else found[0], row)


def _slices(bodies: pa.ChunkedArray) -> Iterator[tuple[int, pa.Array]]:
    """Each with the index of its first body. Small chunks are joined, and large ones are split without a copy."""
    start = end = 0
    for chunk in bodies.chunks:
        end += len(chunk)
        if end - start >= _SLICE_RECORDS // 8 or start < end == len(bodies):
            joined = chunk if end - start == len(chunk) else bodies[start:end].combine_chunks()
            for offset in range(0, len(joined), _SLICE_RECORDS):
                yield start + offset, joined.slice(offset, _SLICE_RECORDS)
            start = end


def _image_texts(images: list[msgspec.Raw]) -> pa.Array:
    """With null for JSON's null. The text was checked as UTF-8 with its envelope."""
    edges = np.zeros(len(images) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, images), np.int32, len(images)), out=edges[1:])
    buffers = [pa.py_buffer(edges), pa.py_buffer(b"".join(images))]
    present = pc.not_equal(pa.Array.from_buffers(pa.string(), len(images), [None, *buffers]), "null").buffers()[1]
    return pa.Array.from_buffers(pa.string(), len(images), [present, *buffers])
