"""Stops a table whose shards have changed in a way that only its operator can explain. It reads no rows."""

from lakefeed.config import Table
from lakefeed.errors import TableStopped
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.lake.raw_state import RawState, Shard


def require_settled_shards(table: Table, state: RawState) -> None:
    for name, shard in state.active_shards.items():
        if state.is_left_out(table, shard) and (new := successors(table, state, shard)):
            raise TableStopped(
                f"{table.name} no longer reads {shard.topic}, and has a new shard {new[0]}. If that is the same table "
                "under another name, such as a new `topic.prefix`, its rows would be there twice.",
                f"If so, run `lakefeed retire {table.name} --shard {name} --remove-rows`, once the new shard has a "
                "snapshot. If they are two tables, use `--keep-rows`.",
            )
        if _lacks_removed_rows(shard):
            raise TableStopped(
                f"The shard {name} of {table.name} has had changes since it was retired and its rows were removed.",
                f"Load it again with `lakefeed snapshot {table.name} --shard {name}`; or stop capturing it, and repeat "
                f"`lakefeed retire {table.name} --shard {name} --remove-rows`.",
            )


def successors(table: Table, state: RawState, shard: Shard) -> list[str]:
    """The shards that came after this one left `topics`, and have its table's name or are all that is read now."""
    concurrent_shards = state.concurrent_shards(shard)
    read = {name: other for name, other in state.active_shards.items() if not state.is_left_out(table, other)}
    replaced_all = read.keys().isdisjoint(concurrent_shards)
    return [
        name
        for name, other in read.items()
        if name not in concurrent_shards and (replaced_all or other.captured[-2:] == shard.captured[-2:])
    ]


def left_out(table: Table, state: RawState) -> dict[str, Shard]:
    """The shards that were taken out of `topics` and not retired. A polled table needs no topic, so it has none."""
    shards = {} if table.poll else state.active_shards
    return {name: shard for name, shard in shards.items() if state.is_left_out(table, shard)}


def former_topics(table: Table, state: RawState) -> list[str]:
    """The topics that are no longer in `topics`, and whose shards have moved to others, as when a router is added."""
    current = {shard.topic for shard in state.shards.values()}
    had_rows = (topic for topic, memory in state.topic_memory.items() if memory.form)
    return [topic for topic in had_rows if topic not in current and not table.reads(topic)]


def require_nothing_unread(
    table: Table, state: RawState, shards: dict[str, Shard], cluster: KafkaCluster, *, can_remove_rows: bool
) -> None:
    """A shard that is left out keeps its rows, which are right only while its topic has nothing new."""
    topics = cluster.topics()

    def has_unread(wanted: str | None) -> bool:
        ends = cluster.ends((topic, number) for topic in topics if topic == wanted for number in topics[topic])
        return any((state.offset(*partition) or 0) < end for partition, end in ends.items())

    if topic := next(filter(has_unread, former_topics(table, state)), None):
        raise TableStopped(
            f"{topic} has changes that {table.name} has not read, from before its table moved to another topic.",
            "Name both in `topics` until ingest has read them.",
        )
    for name, shard in shards.items():
        if has_unread(shard.topic):
            raise TableStopped(
                f"{shard.topic} has changes that {table.name} has not read, and `topics` no longer names it.",
                f"Name it again, or run `lakefeed retire {table.name} --shard {name}` with `--keep-rows`"
                + (" or `--remove-rows`." if can_remove_rows else "."),
            )


def _lacks_removed_rows(shard: Shard) -> bool:
    """True if a shard came back from a retirement that removed its rows, and no snapshot has brought them again."""
    retirement = shard.retirement
    if not (retirement and retirement.rows_removed) or shard.is_retired:
        return False
    loaded = any(floor.loaded and floor.order > retirement.last_order for floor in shard.floors)
    return not loaded and all(snapshot.order <= retirement.last_order for snapshot in shard.snapshots)
