"""Keeps the right row where two rows share a key for a moment, as under PostgreSQL's DEFERRABLE keys.

Readers take each key's last change, so the delete of the row that left would take the row that stays along. Such a
delete is stored as a read (`op` r) of the row that stays. Cheap tests on whole columns rule that out for
nearly all batches, and only the keys that they leave are followed change by change, by `key_holders`.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed import sql
from lakefeed.config import Table
from lakefeed.connectors import connector_for
from lakefeed.debezium.decoding.filled_in_values import EMPTY
from lakefeed.debezium.decoding.shapes import Shape
from lakefeed.debezium.placeholders import Placeholder
from lakefeed.debezium.schemas import SHARD_FIELD
from lakefeed.ingest.writing.key_holders import (
    KeyHolders,
    NewChange,
    SurvivingRow,
    has_whole_row,
    is_arrival,
    is_move,
    is_same_row,
)
from lakefeed.ingest.writing.stored_changes import KeyHistory, RowChange, StoredChanges, untagged
from lakefeed.ingest.writing.unclear import Unclear
from lakefeed.lake.keys_in_doubt import KeyInDoubt
from lakefeed.lake.raw_state import RawState
from lakefeed.model.arrays import Flags, Ints
from lakefeed.table.schema.orders import LOG_POSITION, PLACE, POSITION

_UNCLEAR = (
    "deletes one of two rows that shared a key within a transaction, and does not show which row stayed",
    "A DEFERRABLE key needs REPLICA IDENTITY FULL, and flattened records need delete.tombstone.handling.mode=rewrite "
    "and add.fields=op,lsn,source.ts_ms. With or without those",
)
_QUICKLY_SEARCHED_ROWS = 100_000
_CHANGE_COLUMNS = ["op", "log_order", "source_ts_ms", "json_record", "schema_id", "partial", "offset"]


def _real_values(row: str) -> str:
    """The SQL that counts the values in a row's JSON which the connector cannot have made up."""
    return f"len(list_filter(json_extract({row}, '$.*'), lambda v: NOT regexp_full_match(v, {sql.literal(EMPTY)})))"


def _suspect_keys(any_insert: bool) -> str:
    """The SQL for the keys with a delete that needs a closer look.

    An outbox inserts and deletes each row in one transaction, so such a delete needs one only with `any_insert`.
    """
    routers = f"contains(row_key, '{SHARD_FIELD}')::INTEGER"  # a router's member of the key is no column
    whole_row = f"{_real_values('json_record')} > {_real_values('row_key')} - {routers}"
    return f"""
        WITH changes AS (
            SELECT *, lag(op) OVER own <> 'd' AS follows_row, lag(moved) OVER own AS previous_moved,
                lag(json_record) OVER own AS previous_row
            FROM given WINDOW own AS (PARTITION BY row_key ORDER BY log_order)
        ),
        transactions AS (
            SELECT *, bool_or(op = 'c' OR moved AND op = 'u') OVER so_far AS has_arrival,
                bool_or(moved OR follows_row AND op = 'c') OVER so_far AS has_move_or_second_row
            FROM changes WINDOW so_far AS (PARTITION BY row_key, source_ts_ms ORDER BY log_order)
        )
        SELECT DISTINCT row_key FROM transactions
        WHERE op = 'd' AND CASE WHEN tombstone THEN moved OR previous_moved
            WHEN has_arrival AND has_move_or_second_row THEN true
            WHEN has_arrival AND ({any_insert} OR json_record <> previous_row) THEN coalesce(try({whole_row}), true)
        END
    """


class SharedKeys:
    def __init__(
        self, table: Table, state: RawState, stored: StoredChanges, connection: duckdb.DuckDBPyConnection
    ) -> None:
        self._table, self._state, self._stored, self._connection = table, state, stored, connection

    def resolve(
        self, rows: pa.Table, events: pa.Table, shapes: list[Shape], has_dead_letters: bool
    ) -> tuple[pa.Table, list[tuple[Unclear, KeyInDoubt]]]:
        """Returns the rows with such deletes restated, and the deletes that do not show which row stayed.

        `rows` are as raw stores them, and `events` are the same as they were decoded.
        """
        numbers = events["shape"].to_numpy()
        may_share = self._may_share(rows, numbers, shapes)
        if not may_share.any():
            return rows, []
        deletes = may_share & _has_op(rows, "d")
        moved = events["moved"].to_numpy() | _in_one_update(rows, events, deletes)
        outcomes: list[SurvivingRow] = []
        if deletes.any():
            related = np.flatnonzero(pc.is_in(rows["row_key"], rows["row_key"].filter(deletes)).to_numpy())
            tombstone = np.array([shape.origin.tombstone for shape in shapes])[numbers]
            facts = {"at": related, "moved": moved[related], "tombstone": tombstone[related], "shape": numbers[related]}
            given = rows.select(["shard", "row_key", *_CHANGE_COLUMNS]).take(related)
            given = pa.table({name: given[name] for name in given.column_names} | facts)
            for shard in pc.unique(rows["shard"].filter(deletes)).to_pylist():
                of_shard = given.filter(pc.equal(given["shard"], shard))
                outcomes += self._surviving_rows(shard, of_shard, shapes, has_dead_letters)
        unclear = [_in_doubt(rows, own.delete) for own in outcomes if not own.staying]
        rows = self._restated(rows, [own for own in outcomes if own.staying])
        return _keeping_earlier_rows(rows, may_share, moved), unclear

    def _may_share(self, rows: pa.Table, numbers: Ints, shapes: list[Shape]) -> Flags:
        """Marks the rows whose key the database does not check row by row. It never checks another `primary_key`."""
        # By the shard, since a tombstone names no database.
        shards = [name for name, own in self._state.shards.items() if connector_for(own.dialect).checks_keys_row_by_row]
        checks_row_by_row = pc.is_in(rows["shard"], pa.array(shards, pa.string())).to_numpy()
        primary_key = set(self._table.primary_key)
        is_own_key = np.array([not primary_key or primary_key == set(shape.message_key) for shape in shapes])[numbers]
        return np.asarray(~(checks_row_by_row & is_own_key))

    def _surviving_rows(
        self, shard: str, given: pa.Table, shapes: list[Shape], has_dead_letters: bool
    ) -> Iterator[SurvivingRow]:
        new = self._suspects(shard, given, shapes)
        if not new:
            return
        histories: dict[str, KeyHistory] = {}
        for columns in {changes[0].schema.key for changes in new.values()}:
            keys = [key for key, changes in new.items() if changes[0].schema.key == columns]
            histories |= self._stored.histories(shard, keys, columns)
        connector = connector_for(self._state.shards[shard].dialect)
        # The earlier row may be gone by a truncate that another partition or the schema-change topic has yet to bring.
        partitions = self._state.offsets.get(self._state.shards[shard].topic or "", {})
        knows_truncates = not connector.truncates_by_schema_change and len(partitions) <= 1
        may_lack_changes = has_dead_letters or connector.omits_cascaded_changes
        position = LOG_POSITION if connector.has_position_per_change is False else POSITION
        traces = None if may_lack_changes else Placeholder(self._table.debezium).traces()
        for key, changes in new.items():
            history = histories[key]
            history.changes = self._stored.above_floors(shard, [*history.changes, *changes])
            for transaction in _transactions(history.changes):
                earlier = _earlier_row(history, transaction)
                if not _may_be_shared(transaction, had_row=earlier is not None and knows_truncates):
                    continue
                is_known = history.is_known_before(min(change.log_order for change in transaction))
                holders = KeyHolders(earlier, is_known=is_known, position=position, traces=traces)
                for outcome in holders.follow(transaction):
                    yield outcome
                    outcome.restate_delete()  # at once, so that the key's next transaction finds the row

    def _suspects(self, shard: str, given: pa.Table, shapes: list[Shape]) -> dict[str, list[NewChange]]:
        """The batch's changes of the keys that may have been shared."""
        keys: set[str] = set()
        if _may_hold_suspects(given):
            query = _suspect_keys(any_insert=0 < self._stored.raw_rows <= _QUICKLY_SEARCHED_ROWS)
            keys.update(sql.over(self._connection, given, query)["row_key"].to_pylist())
        # A transaction may have begun in an earlier batch, or be sent again.
        continued = self._stored.in_same_transactions(shard, given.filter(_has_op(given, "d")))
        changes: dict[str, list[NewChange]] = defaultdict(list)
        for row in given.filter(pc.is_in(given["row_key"], pa.array({*keys, *continued}, pa.string()))).to_pylist():
            key, schema = row.pop("row_key"), shapes[row.pop("shape")].schema
            del row["shard"]
            if schema:
                changes[key].append(NewChange(**row, schema=schema))

        def is_suspect(key: str) -> bool:
            own = sorted([*continued.get(key, ()), *changes[key]], key=lambda change: change.log_order)
            if any(change.tombstone and change.moved for change in changes[key]):
                return True
            return any(_may_be_shared(transaction, had_row=True) for transaction in _transactions(own))

        return {untagged(key): own for key, own in changes.items() if is_suspect(key)}

    def _restated(self, rows: pa.Table, outcomes: list[SurvivingRow]) -> pa.Table:
        """Writes the restated deletes into the rows, and lets their schemas' spans reach them."""
        if not outcomes:
            return rows
        outcomes.sort(key=lambda outcome: outcome.delete.at)
        chosen = np.isin(np.arange(len(rows)), [outcome.delete.at for outcome in outcomes])
        for name in ("op", "json_record", "schema_id", "partial"):
            rows = _replaced(rows, name, chosen, [getattr(outcome.delete, name) for outcome in outcomes])
        for outcome in outcomes:
            shard = self._state.shards[rows["shard"][outcome.delete.at].as_py()]
            span = shard.schemas[outcome.delete.schema_id or ""]
            span.last = max(span.last, outcome.delete.log_order)
        return rows


def _in_doubt(rows: pa.Table, delete: NewChange) -> tuple[Unclear, KeyInDoubt]:
    topic, shard, key = (rows[name][delete.at].as_py() for name in ("topic", "shard", "row_key"))
    record = Unclear.of_event(topic, rows, delete.at, *_UNCLEAR)
    return record, KeyInDoubt(
        shard,
        untagged(key),
        delete.schema.id,
        partition=record.partition,
        order=delete.log_order,
        source_ms=delete.source_ts_ms,
        sent_ms=record.sent_ms,
    )


def _may_hold_suspects(given: pa.Table) -> bool:
    """Saves the query where no key has two changes with one source time, and no tombstone is near a move."""
    distinct = given.group_by(["row_key", "source_ts_ms"]).aggregate([])
    return len(distinct) < len(given) or bool(pc.any(given["tombstone"]).as_py() and pc.any(given["moved"]).as_py())


def _transactions(changes: list[RowChange]) -> list[list[RowChange]]:
    """The events of a transaction have one source time. A tombstone has none, and goes with the change before it."""
    found: dict[int, list[RowChange]] = defaultdict(list)
    time = 0
    for change in changes:
        if change.offset is not None:
            if change.op == "d" and not isinstance(change, NewChange) and time in found and time != change.source_ts_ms:
                found[time].append(change)  # Raw does not say whether it was a tombstone. Either way it left no row.
            time = time if isinstance(change, NewChange) and change.tombstone else change.source_ts_ms
            found[time].append(change)
    # A repeat sorts just below its original, but what was made of the original must come first here.
    return [
        sorted(transaction, key=lambda change: (change.log_order[PLACE], isinstance(change, NewChange)))
        for transaction in found.values()
    ]


def _may_be_shared(transaction: list[RowChange], had_row: bool) -> bool:
    """Whether a new delete in one key's changes may be of another row than the one that was written last."""
    for previous, change in pairwise(transaction):
        if isinstance(change, NewChange) and change.op == "d":
            if previous.op == "r" or (is_move(transaction) and any(map(is_arrival, transaction))):
                return True
            if has_whole_row(change) and (had_row or not is_same_row(previous, change)):
                return True
    return False


def _earlier_row(history: KeyHistory, transaction: list[RowChange]) -> RowChange | None:
    """The row that held the key when the transaction began, if one is known."""
    first = transaction[0]
    if not isinstance(first, NewChange) and first.partial is False and first.op != "d":
        return None  # A fold may have removed the delete before it.
    row = history.before(min(change.log_order for change in transaction))
    # Where a repeat has no position to show it, it follows rows from its future.
    return row if row and row.op != "d" and row.source_ts_ms <= first.source_ts_ms else None


def _in_one_update(rows: pa.Table, events: pa.Table, deletes: Flags) -> Flags:
    """Marks both halves of each update of a key.

    That becomes a delete and an insert at one position, or in one record if the key is a `primary_key`.
    """
    offsets = events["offset"].to_numpy()
    in_one_record = (np.diff(offsets) == 0) & (np.diff(events["partition"].to_numpy()) == 0) & deletes[:-1]
    placed, creates = events["position"].is_valid().to_numpy(), _has_op(rows, "c")
    # One number for each position and place within it.
    places = events["position"].fill_null(0).to_numpy() * 1_000_003 + events["within"].to_numpy()
    halves = np.intersect1d(places[deletes & placed], places[creates & placed])
    at_one_position = np.isin(places, halves) & placed if len(halves) else False
    return np.asarray(at_one_position | np.append(in_one_record, False) | np.append(False, in_one_record))


def _keeping_earlier_rows(rows: pa.Table, may_share: Flags, moved: Flags) -> pa.Table:
    """The next batch may show that an insert shared its key, so no fold may remove the row before it.

    Only a row whose `partial` is false replaces earlier ones, and only one where it is true may lack a value.
    """
    partitions, times = rows["partition"].to_numpy(), rows["source_ts_ms"].to_numpy()
    may_go_on = moved.copy()
    for partition in np.flatnonzero(np.bincount(partitions)):
        own = partitions == partition
        may_go_on |= own & (times == times[own][-1])
    marked = pc.or_kleene(rows["partial"], pc.if_else(may_share & may_go_on & _has_op(rows, "c"), None, False))
    return rows.set_column(rows.column_names.index("partial"), "partial", marked)


def _has_op(rows: pa.Table, op: str) -> Flags:
    return np.asarray(pc.equal(rows["op"], op).to_numpy())


def _replaced(rows: pa.Table, name: str, chosen: Flags, values: list[object]) -> pa.Table:
    column = pc.replace_with_mask(rows[name].combine_chunks(), chosen, pa.array(values, rows[name].type))
    return rows.set_column(rows.column_names.index(name), name, column)
