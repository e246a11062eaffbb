"""Builds change events from parsed envelopes, and finds the envelopes that cannot be used."""

from collections.abc import Callable

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.debezium.decoding.images import ImageChecker
from lakefeed.debezium.decoding.parser import ParsedEnvelopes, SharedSource
from lakefeed.debezium.decoding.tombstones import sender_number
from lakefeed.debezium.formats.framing import NO_SCHEMA, Unframed
from lakefeed.debezium.formats.screening import as_strings, with_trailing_commas
from lakefeed.debezium.order import Read
from lakefeed.debezium.placeholders import Placeholder
from lakefeed.debezium.source_block import null_as_zero
from lakefeed.model.arrays import Flags
from lakefeed.model.position import Basis

NO_CHANGE = "no change"  # the `problem` of a logical decoding message, which is skipped and is no dead letter

_LAST_MS = 253_402_214_400_000  # the start of 9999-12-31
_SNAPSHOT_MARKS: dict[str | None, Read] = {
    "incremental": Read.INCREMENTAL,
    "true": Read.SNAPSHOT,
    "first": Read.SNAPSHOT_FIRST,
    "first_in_data_collection": Read.SNAPSHOT_FIRST,
    "last": Read.SNAPSHOT_LAST,
    "last_in_data_collection": Read.SNAPSHOT_LAST,
}
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class EventBuilder:
    def __init__(self, primary_key: list[str], placeholder: Placeholder) -> None:
        self._has_primary_key = bool(primary_key)
        self._images = ImageChecker(primary_key, placeholder)

    def build(
        self,
        connection: duckdb.DuckDBPyConnection,
        parsed: ParsedEnvelopes,
        values: Unframed,
        keys: Unframed,
        unusable: dict[int, str],
    ) -> pa.Table:
        """A row for each envelope whose record is readable. The causes for the others are added to `unusable`.

        Beside the columns of `Decoded.events`, it has:

        problem   why the event cannot be used, if so
        sender    a number for its connector's name
        shape     a hash that is equal for events of one table with the same columns
        old_key   with a primary key, the key before an update that changed it
        before    with a primary key, the text of the old row
        """
        envelopes = self._with_keys(parsed, keys, unusable)
        records, source_numbers = envelopes["record"].to_numpy(), envelopes["source"].to_numpy()
        op = envelopes["op"].fill_null("")

        def by_source(fact: Callable[[SharedSource], int], dtype: type = np.int64) -> np.ndarray:
            return np.asarray(np.array([fact(source) for source in parsed.sources], dtype).take(source_numbers))

        def op_is(*letters: str) -> Flags:
            return np.asarray(pc.is_in(op, pa.array(letters)))

        deletes, truncates = op_is("d"), op_is("t")
        image = _null_where(truncates, envelopes["image"])
        if (without_row := deletes & image.is_null().to_numpy()).any():
            image = pc.if_else(without_row, envelopes["key"], image)
        to_check = {
            "op": op,
            "image": image,
            "key": envelopes["key"],
            "needs_names": deletes | (values.schemas[records] == NO_SCHEMA),
            "may_be_routed": by_source(lambda source: source.table is None or source.made_from is not None, bool),
            "was_envelope": by_source(lambda source: source.made_from is None, bool),
        }
        if self._has_primary_key:
            to_check["before"] = envelopes["before"]
        checked = self._images.check(connection, pa.table(to_check))

        connector_ms, within = envelopes["connector_ts_ms"], envelopes["within"].to_numpy()
        source_ms = pc.if_else(null_as_zero(envelopes["source_ts_ms"]) == 0, connector_ms, envelopes["source_ts_ms"])
        problems = {
            NO_CHANGE: op_is("m"),
            "no known op": ~op_is("c", "u", "d", "r", "t"),
            "timestamp out of range": _out_of_range(source_ms) | _out_of_range(connector_ms),
            "negative log position": (null_as_zero(envelopes["position"]) < 0) | (within < 0),
        }
        shape = checked["layout"].to_numpy()
        # Creates, updates and reads share a shape. A delete may hold fewer columns, and a truncate holds none.
        for part in (by_source(_table_hash), deletes, truncates, values.schemas[records], keys.schemas[records]):
            shape = shape * _HASH_MULTIPLIER + part.astype(np.uint64)
        read = by_source(lambda source: _SNAPSHOT_MARKS.get(source.snapshot, Read.STREAM))
        read[(read == Read.STREAM) & op_is("r")] = Read.INCREMENTAL
        events = {
            "record": envelopes["record"],
            "problem": _first_of(problems, checked["problem"]),
            "row_key": checked["row_key"] if self._has_primary_key else _null_where(truncates, envelopes["key"]),
            "op": op,
            "ts_ms": pc.coalesce(connector_ms, source_ms),
            "json_record": image,
            "source_ts_ms": source_ms,
            "position": envelopes["position"],
            "within": np.where((read == Read.STREAM) | (envelopes["basis"].to_numpy() != Basis.LOG), within, 0),
            "identity": envelopes["identity"],
            "basis": envelopes["basis"],
            "lsn_only": envelopes["lsn_only"],
            "server": envelopes["server"],
            "read": read,
            "orphan": np.zeros(len(records), bool),
            "partial": checked["partial"],
            "sender": by_source(lambda source: sender_number(source.name)),
            "shape": shape,
        }
        if self._has_primary_key:
            events |= {"old_key": checked["old_key"], "before": envelopes["before"]}
        return pa.table(events)

    def _with_keys(self, parsed: ParsedEnvelopes, keys: Unframed, unusable: dict[int, str]) -> pa.Table:
        """Adds the column `key`, and drops the envelopes whose key or value is unreadable."""
        records = parsed.table["record"].to_numpy()
        key_bodies = keys.bodies.take(records).combine_chunks()
        texts, refused = as_strings(key_bodies)
        unusable |= parsed.unusable
        for at, cause in (with_trailing_commas(key_bodies) | refused).items():
            # A table with a primary key of its own can do without a message key that is not text.
            if texts[at].is_valid or not self._has_primary_key:
                unusable[int(records[at])] = cause
        envelopes = parsed.table.append_column("key", texts)
        return envelopes.filter(~np.isin(records, list(unusable))) if unusable else envelopes


def _table_hash(source: SharedSource) -> int:
    return hash(source._replace(snapshot=None))


def _out_of_range(times: pa.ChunkedArray) -> Flags:
    milliseconds = null_as_zero(times)
    return (milliseconds < 0) | (milliseconds > _LAST_MS)


def _null_where(unwanted: Flags, texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(unwanted, None, texts) if unwanted.any() else texts


def _first_of(problems: dict[str, Flags], otherwise: pa.ChunkedArray) -> pa.ChunkedArray:
    """For each row, the first problem that it has."""
    for problem, rows in reversed(problems.items()):
        if rows.any():
            otherwise = pc.if_else(rows, problem, otherwise)
    return otherwise
