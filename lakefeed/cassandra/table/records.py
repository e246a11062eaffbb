"""A row with all that later merges need to know of it, as it is stored beside the published files.

Deleted rows are among these records. A partition with static cells or tombstones has one of its own, with an empty
`_row`. The table's columns are c0, c1, ...
"""

from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa

from lakefeed.cassandra.cql import binary
from lakefeed.cassandra.cql.types import CqlTable
from lakefeed.cassandra.events.changes import MARKER, Bound, Cell, Order
from lakefeed.cassandra.table.rules import CellRow, Tombstone

_TIMES = pa.map_(pa.string(), pa.int64())
_OWN = pa.schema(
    [
        ("_partition", pa.binary()),
        ("_row", pa.binary()),
        ("_state", pa.binary()),
        ("_visible", pa.bool_()),
        ("_stamp", pa.int64()),  # of the last raw commit that touched it
        ("_next_expiry", pa.int64()),
        ("_last_expiry", pa.int64()),
        ("_ts_ms", pa.int64()),
        ("_order", pa.binary()),
        ("_expires", pa.int64()),
        ("_write_times", _TIMES),
        ("_expiries", _TIMES),
    ]
)
Record = tuple[Any, ...]
# What `restore` reads, before the table's columns.
RESTORED = ["_partition", "_row", "_state", "_visible", "_stamp"]


class _State(msgspec.Struct, array_like=True):
    times: dict[str, tuple[int, int | None]]
    marked: bool
    deleted: int
    imaged: bytes
    seen: bytes
    tombstones: list[tuple[list[tuple[bytes, bool]], int, bytes]]


_DECODER = msgspec.msgpack.Decoder(_State)


@dataclass(slots=True)
class Stored:
    row: CellRow
    tombstones: list[Tombstone]
    stamp: int = 0
    shown: list[Any] | None = None  # its published values, if it was visible


def schema_of(table: CqlTable) -> pa.Schema:
    return pa.schema([*_OWN, *((f"c{at}", column.type.in_lake().arrow()) for at, column in enumerate(table.columns))])


def as_arrow(table: CqlTable, records: list[Record]) -> pa.Table:
    schema = schema_of(table)
    columns = zip(*records, strict=True) if records else [[]] * len(schema)
    return pa.table([pa.array(column, field.type) for column, field in zip(columns, schema, strict=True)], schema)


def address(table: CqlTable, key: list[Any]) -> tuple[bytes, bytes]:
    """`_partition` and `_row`."""
    parts = [binary.encode(column.type, value) for column, value in zip(table.key, key, strict=False)]
    size = len(table.partition_key)
    return binary.join(parts[:size]), b"\1" + binary.join(parts[size:]) if len(key) == len(table.key) else b""


def restore(table: CqlTable, record: Record) -> Stored:
    _, row, encoded, visible, stamp, *values = record
    state = _DECODER.decode(encoded)
    named = dict(zip(table.by_name, values, strict=True)) | {MARKER: state.marked or None}
    cells = {name: Cell(named[name], *times) for name, times in state.times.items() if name in named}
    tombstones = []
    for ends, written, order in state.tombstones:
        bounds = [Bound(_prefix(table, data), inclusive) for data, inclusive in ends]
        tombstones.append(Tombstone((bounds[0], bounds[1]) if bounds else None, written, order))
    key = values[: len(table.key if row else table.partition_key)]
    return Stored(
        CellRow(key, cells, state.deleted, state.imaged, state.seen), tombstones, stamp, values if visible else None
    )


def store(
    table: CqlTable, place: tuple[bytes, bytes], stored: Stored, partition: CellRow
) -> tuple[Record, list[Any] | None]:
    """The record, and its values if it is visible."""
    row = stored.row
    cells, live = partition.cells | row.cells, row.live
    values = row.key + [None] * (len(table.key) - len(row.key))
    values += [cells[column.name].value if column.name in cells else None for column in table.cells]
    state = _State(
        {name: (cell.written, cell.expires) for name, cell in row.cells.items()},
        MARKER in row.cells and row.cells[MARKER].value is not None,
        row.deleted,
        row.imaged,
        row.seen,
        [
            ([_packed(table, bound) for bound in span or ()], written, order)
            for span, written, order in stored.tombstones
        ],
    )
    ahead = {name: cell.expires for name, cell in cells.items() if cell.expires and cell.value is not None}
    own_expiries = [cell.expires for cell in live if cell.expires]
    visible, order = bool(live and place[1]), max(row.seen, partition.seen)
    # A row that has only its marker still needs a write time, and gives it as that of its key.
    times = [(name or table.key[0].name, cell.written) for name, cell in cells.items() if cell.written > 0]
    record = (
        *place,
        msgspec.msgpack.encode(state),
        visible,
        stored.stamp,
        min(ahead.values(), default=None),
        max((cell.expires for cell in cells.values() if cell.expires and cell.value is None), default=None),
        Order.unpack(order).sent_ms,
        order,
        max(own_expiries) if live and len(own_expiries) == len(live) else None,
        times,
        [(name, expires) for name, expires in ahead.items() if name != MARKER],
        *values,
    )
    return record, values if visible else None


def _packed(table: CqlTable, bound: Bound) -> tuple[bytes, bool]:
    parts = zip(table.clustering, bound.prefix, strict=False)
    return binary.join(binary.encode(column.type, value) for column, value in parts), bound.inclusive


def _prefix(table: CqlTable, data: bytes) -> list[Any]:
    return [
        binary.decode(column.type, part) for column, part in zip(table.clustering, binary.split(data), strict=False)
    ]
