"""Places in a shard's order, which is bytes that sort as the database's changes do."""

from lakefeed import sql
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.raw import RawTable

# The parts of an order, as slices of its bytes. `debezium.order.order_bytes` defines them.
PLACE = slice(0, 24)  # all but the rank and the offset
POSITION = slice(8, 24)  # the place without its epoch; a repeat has that of its original
LOG_POSITION = slice(8, 16)  # the same without the place within the position

_SQL_MEMORY = 256 << 20


def just_below(order: bytes) -> bytes:
    return (int.from_bytes(order) - 1).to_bytes(len(order))


def just_above(order: bytes) -> bytes:
    return (int.from_bytes(order) + 1).to_bytes(len(order))


def merged_orders(raw: RawTable) -> dict[str, bytes]:
    """By shard, the order up to which the published version holds the rows."""
    merged = MergedTable(raw.store, raw.name)
    if not merged.state or merged.state.generation != raw.state.generation:
        return {}
    version = merged.state.current
    orders, cutoff_ms = dict(merged.manifest(version).through), version.cursor.cutoff_ms
    if cutoff_ms is None:
        return orders
    # A dated merge left out the rows after its day. A view's raw table overrides `files` to show none.
    if later_files := [file for file in RawTable.files(raw) if file.last_ms >= cutoff_ms]:
        with sql.connect(_SQL_MEMORY) as connection:
            rows = f"{raw.scan(connection, later_files)} WHERE source_ts_ms >= {cutoff_ms}"
            for shard, first in connection.sql(f"SELECT shard, min(log_order) FROM {rows} GROUP BY shard").fetchall():
                if shard in orders:
                    orders[shard] = min(orders[shard], just_below(first))
    return orders
