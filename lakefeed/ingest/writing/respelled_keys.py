"""Orders a commit that deletes a row and inserts it under another spelling of its key, such as 1 and 1.0.

The two spellings may be in different partitions, where offsets do not compare. But at most one spelling has a row when
the commit ends. So the changes under an unusual spelling go to the end of their position if they insert a row that
stays, and otherwise to its start. Those under the usual spelling keep their place between the two.
"""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.debezium.decoding.shapes import Shape
from lakefeed.debezium.order.order_bytes import END_OF_POSITION, Rank
from lakefeed.ingest.writing.stored_changes import StoredChanges
from lakefeed.lake.raw_state import RawState
from lakefeed.table.schema.orders import LOG_POSITION, PLACE

_COMMIT, _WITHIN = slice(LOG_POSITION.stop), slice(LOG_POSITION.stop, PLACE.stop)
_START, _END = (1).to_bytes(8), (END_OF_POSITION - 1).to_bytes(8)  # above repeats, and below snapshots and loads


def with_respelled_keys(
    state: RawState,
    orders: pa.Array,
    events: pa.Table,
    shapes: list[Shape],
    shard_names: dict[int, str],
    stored: StoredChanges,
) -> pa.Array:
    """`shard_names` are by the numbers of the shapes in use."""
    commits = {own for name in set(shard_names.values()) for own in state.shards[name].last_respelled.values()}
    respelled = [number for number in shard_names if shapes[number].origin.respelled]
    if not (commits or respelled):
        return orders
    commit_of = pc.binary_slice(orders, 0, _COMMIT.stop)
    commits.update(commit_of.filter(np.isin(events["shape"].to_numpy(), respelled)).to_pylist())
    chosen = pc.is_in(commit_of, pa.array(commits, pa.binary()))
    rows = events.select(["shape", "partition", "row_key", "op"]).filter(chosen).to_pylist()
    found = orders.filter(chosen).to_pylist()
    by_commit: dict[tuple[str, int, bytes], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for at, (row, order) in enumerate(zip(rows, found, strict=True)):
        if order[PLACE.stop] == Rank.CHANGE and order[_WITHIN] < _END:
            by_commit[shard_names[row["shape"]], row["partition"], order[_COMMIT]][row["row_key"]].append(at)

    for (name, partition, commit), by_key in by_commit.items():
        shard, at_end = state.shards[name], set()
        if shard.last_respelled.get(partition) == commit:  # An earlier batch ended within this commit.
            key = next(own.key for number in shard_names if (own := shapes[number].schema))
            at_end = {
                row_key
                for row_key, history in stored.histories(name, by_key, key).items()
                if any((own.partition, own.log_order[PLACE]) == (partition, commit + _END) for own in history.changes)
            }
        for row_key, changes in by_key.items():
            moved: list[int] = []
            for at in changes:
                # A tombstone shows no spelling, and takes the position of the record before it.
                if row_key in at_end or rows[at]["shape"] in respelled or (moved and rows[moved[-1]]["op"] != "d"):
                    moved.append(at)
            ops = [rows[at]["op"] for at in moved]
            within = _END if row_key in at_end or ("c" in ops and ops[-1] != "d") else _START
            if within == _END:
                shard.last_respelled[partition] = commit
            for at in moved:
                found[at] = commit + within + found[at][PLACE.stop :]
    return pc.replace_with_mask(orders, chosen, pa.array(found, orders.type))
