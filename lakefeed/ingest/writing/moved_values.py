"""Gives a row whose key was updated the large values that it had under its old key.

Such an update comes as a delete and an insert, and the insert has placeholders. The merge would look for their values
under the new key alone, and stop. This is for databases that lakefeed cannot read the row from.
"""

from collections import defaultdict
from contextlib import suppress

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.connectors import connector_for
from lakefeed.debezium.decoding.shapes import Shape
from lakefeed.debezium.formats.framing import Unusable, members
from lakefeed.debezium.placeholders import Placeholder
from lakefeed.ingest.writing.stored_changes import RowChange, StoredChanges, untagged
from lakefeed.lake.raw_state import RawState
from lakefeed.model.position import EXACT_IDENTITY

_CHANGE_COLUMNS = ["op", "log_order", "source_ts_ms", "json_record", "schema_id", "offset"]


def with_moved_values(
    rows: pa.Table,
    events: pa.Table,
    shapes: list[Shape],
    state: RawState,
    stored: StoredChanges,
    settings: dict[str, str],
) -> pa.Table:
    """`rows` are as raw stores them, and `events` are the same as they were decoded."""
    is_wanted = [connector_for(shape.origin.dialect).source_block.may_log_only_changes for shape in shapes]
    if not any(is_wanted) or not (moves := _moves(rows, events, np.array(is_wanted), state)):
        return rows

    def key_of(at: int) -> tuple[str, str]:
        return rows["shard"][at].as_py(), untagged(rows["row_key"][at].as_py())

    index = np.flatnonzero(pc.is_in(rows["row_key"], rows["row_key"].take(np.ravel(moves))).to_numpy()).tolist()
    own_rows = rows.select(_CHANGE_COLUMNS).take(index).to_pylist()
    changes = {at: RowChange(**row) for at, row in zip(index, own_rows, strict=True)}
    by_key: dict[tuple[str, str], list[RowChange]] = defaultdict(list)
    for at, change in changes.items():
        by_key[key_of(at)].append(change)
    old_keys: dict[tuple[str, tuple[str, ...]], set[str]] = defaultdict(set)
    for delete, _ in moves:
        if schema := shapes[events["shape"][delete].as_py()].schema:
            old_keys[key_of(delete)[0], schema.key].add(key_of(delete)[1])
    last_stored: dict[tuple[str, str], bytes] = {}
    for (shard, columns), keys in old_keys.items():
        for key, history in stored.histories(shard, keys, columns).items():
            last_stored[shard, key] = max((own.log_order for own in history.changes), default=b"")
            by_key[shard, key] = stored.above_floors(shard, [*history.changes, *by_key[shard, key]])

    placeholders = {msgspec.json.encode(trace) for trace in Placeholder(settings).traces()}
    for delete, insert in moves:
        order = changes[delete].log_order
        if last_stored[key_of(delete)] < order:  # A fold may have removed the rows before a repeat.
            with suppress(Unusable):  # a bare NaN
                _fill(changes[insert], [own for own in by_key[key_of(delete)] if own.log_order < order], placeholders)
    texts = pa.array([change.json_record for change in changes.values()], pa.string())
    column = pc.replace_with_mask(rows["json_record"].combine_chunks(), np.isin(np.arange(len(rows)), index), texts)
    return rows.set_column(rows.column_names.index("json_record"), "json_record", column)


def _moves(rows: pa.Table, events: pa.Table, is_wanted: np.ndarray, state: RawState) -> list[tuple[int, int]]:
    """The indexes of each delete and its insert with placeholders, in order.

    The halves share an identity. Where other changes may have it too, only a single partition shows which are a pair.
    """
    halves = np.flatnonzero(events["moved"].to_numpy() & is_wanted[events["shape"].to_numpy()])
    facts = rows.select(["shard", "topic", "op", "partial", "offset", "log_order"]).take(halves).to_pylist()
    identities = events["identity"].take(halves).to_pylist()
    deletes = {
        (own["shard"], identity, None if identity & EXACT_IDENTITY else own["offset"]): at
        for at, own, identity in zip(halves.tolist(), facts, identities, strict=True)
        if own["op"] == "d" and (identity & EXACT_IDENTITY or len(state.offsets.get(own["topic"], {})) == 1)
    }
    moves = []
    for at, own, identity in zip(halves.tolist(), facts, identities, strict=True):
        offsets = [None] if identity & EXACT_IDENTITY else [own["offset"] - 1, own["offset"] - 2]  # past a tombstone
        found = [deletes[key] for offset in offsets if (key := (own["shard"], identity, offset)) in deletes]
        if own["op"] == "c" and own["partial"] and found:
            moves.append((own["log_order"], found[0], at))
    return [(delete, insert) for _, delete, insert in sorted(moves)]


def _fill(insert: RowChange, earlier: list[RowChange], placeholders: set[bytes]) -> None:
    """Rows of another schema may spell a value otherwise, so the search ends there and leaves the placeholder."""
    values = members(insert.json_record.encode())
    for change in reversed(earlier):
        lacking = [name for name, value in values.items() if bytes(value) in placeholders]
        if not lacking or change.op == "d" or change.schema_id != insert.schema_id:
            break
        old = members(change.json_record.encode())
        values |= {name: old[name] for name in lacking if name in old}
    insert.json_record = msgspec.json.encode(values).decode()
