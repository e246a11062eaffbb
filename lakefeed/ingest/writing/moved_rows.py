"""Shows that a null is real in a row whose key was updated, where the row had that null under its old key.

PostgreSQL sends such an update as a delete and an insert at one position. The insert is marked, since its null may be
an unchanged TOAST value, and the merge would look for the earlier value under the new key alone.
"""

from collections import defaultdict
from collections.abc import Callable, Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.debezium.decoding.shapes import Shape
from lakefeed.debezium.decoding.unchanged_nulls import MARKED_ROW
from lakefeed.debezium.formats.framing import Unusable, members
from lakefeed.ingest.writing.stored_changes import RowChange, StoredChanges, untagged
from lakefeed.model.arrays import Ints
from lakefeed.table.schema.orders import PLACE

# The fields of a shape's rows that have no placeholder.
FieldsInDoubt = Callable[[Shape], Collection[str]]


def with_real_nulls(
    rows: pa.Table, events: pa.Table, shapes: list[Shape], stored: StoredChanges, in_doubt: FieldsInDoubt
) -> pa.Table:
    """Takes the mark off the inserts whose nulls are real.

    `rows` are as raw stores them, and `events` are the same as they were decoded.
    """
    halves = np.flatnonzero(events["moved"].to_numpy() & events["position"].is_valid().to_numpy())
    if not len(halves) or not pc.any(pc.starts_with(rows["json_record"].take(halves), MARKED_ROW)).as_py():
        return rows

    def key_of(at: int) -> tuple[str, str]:
        return rows["shard"][at].as_py(), untagged(rows["row_key"][at].as_py())

    changes = _changes_of_keys(rows, rows["row_key"].take(halves))
    by_key: dict[tuple[str, str], list[RowChange]] = defaultdict(list)
    for at, change in changes.items():
        by_key[key_of(at)].append(change)

    moves = _moves(rows, events, halves, changes)
    old_keys: dict[tuple[str, tuple[str, ...]], set[str]] = defaultdict(set)
    for delete, _ in moves:
        if schema := shapes[events["shape"][delete].as_py()].schema:
            shard, key = key_of(delete)
            old_keys[shard, schema.key].add(key)
    last_stored: dict[tuple[str, str], bytes] = {}
    for (shard, columns), keys in old_keys.items():
        for key, history in stored.histories(shard, keys, columns).items():
            last_stored[shard, key] = max((own.log_order[PLACE] for own in history.changes), default=b"")
            by_key[shard, key] = stored.above_floors(shard, [*history.changes, *by_key[shard, key]])

    for delete, insert in moves:
        old_key = key_of(delete)
        if last_stored[old_key] >= changes[delete].log_order[PLACE]:
            continue  # It is a repeat, and a fold may have removed the rows before it.
        earlier = [own for own in by_key[old_key] if own.log_order < changes[delete].log_order]
        fields = in_doubt(shapes[events["shape"][insert].as_py()])
        if _were_null(_nulls(changes[insert]).intersection(fields), earlier):
            changes[insert].json_record = changes[insert].json_record.replace(MARKED_ROW, "{", 1)
    texts = pa.array([change.json_record for change in changes.values()], pa.string())
    chosen = np.isin(np.arange(len(rows)), list(changes))
    column = pc.replace_with_mask(rows["json_record"].combine_chunks(), chosen, texts)
    return rows.set_column(rows.column_names.index("json_record"), "json_record", column)


def _changes_of_keys(rows: pa.Table, keys: pa.ChunkedArray) -> dict[int, RowChange]:
    """By their index in the batch."""
    index = np.flatnonzero(pc.is_in(rows["row_key"], keys).to_numpy())
    own = rows.select(["op", "log_order", "source_ts_ms", "json_record", "offset"]).take(index)
    return {at: RowChange(**row) for at, row in zip(index.tolist(), own.to_pylist(), strict=True)}


def _moves(rows: pa.Table, events: pa.Table, halves: Ints, changes: dict[int, RowChange]) -> list[tuple[int, int]]:
    """The indexes of each delete and its marked insert. A row may move on again, so they are in order."""

    def place(at: int) -> tuple[str, int, int]:
        return rows["shard"][at].as_py(), events["position"][at].as_py(), events["within"][at].as_py()

    in_order = sorted(halves.tolist(), key=lambda at: changes[at].log_order)
    deletes = {place(at): at for at in reversed(in_order) if changes[at].op == "d"}
    inserts = (at for at in in_order if changes[at].json_record.startswith(MARKED_ROW))
    return [(deletes[place(at)], at) for at in inserts if place(at) in deletes]


def _were_null(fields: set[str], earlier: list[RowChange]) -> bool:
    """Whether the old key's last row had null in all these fields.

    A marked row's null is in doubt itself, so then the rows before it must have it too.
    """
    for change in reversed(earlier):
        if not fields or change.op == "d" or not fields <= _nulls(change):
            return False
        if not change.json_record.startswith(MARKED_ROW):
            return True
    return False


def _nulls(change: RowChange) -> set[str]:
    try:
        return {name for name, value in members(change.json_record.encode()).items() if bytes(value) == b"null"}
    except Unusable:  # a bare NaN
        return set()
