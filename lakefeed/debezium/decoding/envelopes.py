"""What the parts of an envelope say: the change, its place in the source's log, or why it cannot be used."""

import re
from collections.abc import Callable

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.debezium.connectors import connector_of, require_rows
from lakefeed.debezium.decoding.images import ImageReader
from lakefeed.debezium.decoding.parts import SourceBlock, sources
from lakefeed.debezium.decoding.tombstones import sender_number
from lakefeed.debezium.formats.framing import NO_SCHEMA
from lakefeed.debezium.formats.screening import MALFORMED
from lakefeed.debezium.order import Read
from lakefeed.debezium.placeholders import Placeholder
from lakefeed.model.arrays import Flags, Ints
from lakefeed.model.position import BINLOG_FILE_SHIFT

SKIP = "skip"

_LAST_MS = 253_402_214_400_000  # the start of 9999-12-31
_FILE_NUMBER = re.compile(r"(?:^|\.)(-?[0-9]{1,9})\Z")
_READ, _DELETE, _TRUNCATE, _MESSAGE = b"rdtm"
_KNOWN_OP = np.isin(np.arange(256), list(b"curdt"))
_READS: dict[str | None, Read] = {
    "incremental": Read.INCREMENTAL,
    "true": Read.SNAPSHOT,
    **dict.fromkeys(("first", "first_in_data_collection"), Read.SNAPSHOT_FIRST),
    **dict.fromkeys(("last", "last_in_data_collection"), Read.SNAPSHOT_LAST),
}
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class EnvelopeReader:
    def __init__(self, primary_key: list[str], placeholder: Placeholder) -> None:
        self._images = ImageReader(primary_key, placeholder)

    def read(self, connection: duckdb.DuckDBPyConnection, topic: str, parts: pa.Table) -> pa.Table:
        """One row for each of `parts`. Events of one `shape` are of one table and have the same columns."""
        source, op, stamped = _Sources(parts["source"]), parts["op"].to_numpy(), parts["stamped"]
        # Before any check of the rows, or MongoDB's documents would all become dead letters.
        require_rows(topic, (connector_of(own.connector, ()) for own in source.distinct))
        value_schema, key_schema = parts["value_schema"].to_numpy(), parts["key_schema"].to_numpy()
        deletes = op == _DELETE
        image = parts["image"]
        if image.null_count and (deletes & image.is_null().to_numpy()).any():
            image = pc.if_else(deletes & image.is_null().to_numpy(), parts["key"], image)
        given = {name: parts[name] for name in ("key", "op", "before") if name in parts.column_names} | {
            "image": image,
            "named": deletes | (value_schema == NO_SCHEMA),
            "routed": source.each(lambda own: own.table is None or own.form is not None, bool),
            "plain": source.each(lambda own: own.form is None, bool),
        }
        found = self._images.read(connection, pa.table(given))
        keyed = "row_key" in found.column_names

        read = source.each(lambda own: _READS.get(own.snapshot, Read.STREAM))
        read[(read == Read.STREAM) & (op == _READ)] = Read.INCREMENTAL
        time = pc.if_else(_zeros(parts["ts_ms"]) == 0, stamped, parts["ts_ms"])
        lsn = pc.coalesce(parts["lsn"], parts["last_lsn"])
        # The commit before an event's own bounds it in the stream, where its LSN alone may not.
        position = pc.coalesce(_in_binlog(source, parts["pos"]), pc.max_element_wise(lsn, parts["commit_lsn"]))
        problems = {
            MALFORMED: parts["malformed"].to_numpy(),
            SKIP: op == _MESSAGE,
            "no known op": ~_KNOWN_OP[op],
            "timestamp out of range": _out_of_range(time) | _out_of_range(stamped),
            "negative log position": (_zeros(position) < 0) | (_zeros(parts["row"]) < 0),
        }
        table = source.each(lambda own: hash((own.connector, own.name, own.db, own.schema, own.table, own.form)))
        shape = found["layout"].to_numpy()
        for fact in (table, value_schema, key_schema, deletes + 2 * (op == _TRUNCATE)):
            shape = shape * _MIXER + fact.astype(np.uint64)
        return pa.table(
            {
                "record": parts["record"],
                "problem": _first_of(problems, found["problem"]),
                "row_key": found["row_key"] if keyed else _without(parts["key"], op == _TRUNCATE),
                "old_key": found["old_key"] if keyed else pa.nulls(len(op), pa.string()),
                "op": _letters(op),
                "ts_ms": pc.coalesce(stamped, time),
                "json_record": image,
                "source_ts_ms": time,
                "position": position,
                "within": np.maximum(_zeros(pc.coalesce(parts["row"], lsn)), 0) * (read == Read.STREAM),
                "lsn_only": pc.and_(lsn.is_valid(), parts["last_lsn"].is_null()),
                "server": _zeros(parts["server_id"]),
                "read": read,
                "orphan": np.zeros(len(op), bool),  # a tombstone that was given its neighbour's position
                "partial": found["partial"],
                "rewritten": parts["rewritten"],
                "sender": source.each(lambda own: sender_number(own.name)),
                "shape": shape,
            }
        )


class _Sources:
    """Thousands of events have the same few, so each is looked at once."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        encoded = column.combine_chunks()
        self.distinct, self._index = sources(encoded.dictionary.to_pylist()), encoded.indices.to_numpy()

    def each(self, fact: Callable[[SourceBlock], int], kind: type = np.int64) -> np.ndarray:
        return np.asarray(np.array(list(map(fact, self.distinct)), kind).take(self._index))


def _in_binlog(source: _Sources, offsets: pa.ChunkedArray) -> pa.Array:
    numbered = source.each(lambda own: bool(_FILE_NUMBER.search(own.file or "")), bool)
    file = source.each(lambda own: int(found[1]) if (found := _FILE_NUMBER.search(own.file or "")) else 0)
    offset = offsets.fill_null(-1).to_numpy()
    return pa.array((file << BINLOG_FILE_SHIFT) + offset, mask=~numbered | (offset >> BINLOG_FILE_SHIFT != 0))


def _letters(codes: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(1), len(codes), [None, pa.py_buffer(codes.copy())]).cast(pa.string())


def _zeros(numbers: pa.ChunkedArray) -> Ints:
    """With 0 for null."""
    return np.asarray(numbers.fill_null(0) if numbers.null_count else numbers)


def _out_of_range(times: pa.ChunkedArray) -> Flags:
    return (_zeros(times) < 0) | (_zeros(times) > _LAST_MS)


def _without(texts: pa.ChunkedArray, unwanted: Flags) -> pa.ChunkedArray:
    return pc.if_else(unwanted, None, texts) if unwanted.any() else texts


def _first_of(problems: dict[str, Flags], otherwise: pa.ChunkedArray) -> pa.ChunkedArray:
    for problem, rows in reversed(problems.items()):
        if rows.any():
            otherwise = pc.if_else(rows, problem, otherwise)
    return otherwise
