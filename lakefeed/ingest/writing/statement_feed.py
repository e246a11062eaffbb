"""The schema changes that a table's logs have yet to take in, as evidence of where a log ends."""

from collections.abc import Callable
from functools import cache

from lakefeed.debezium.schema_changes import SchemaChange
from lakefeed.lake.raw_state import RawState
from lakefeed.lake.schema_history import SchemaHistory
from lakefeed.lake.store import Store


def statement_feed(
    store: Store, state: RawState, catch_up: Callable[[RawState], None]
) -> Callable[[str], list[SchemaChange]]:
    """Returns a function from a log's name to its unread statements.

    `catch_up` copies the schema-change topics. It is called only once, when `state` has the batch's shards.
    """
    caught_up = cache(lambda: catch_up(state))

    def unread(log_name: str) -> list[SchemaChange]:
        caught_up()
        return _unread(store, state, log_name)

    return unread


def _unread(store: Store, state: RawState, log_name: str) -> list[SchemaChange]:
    """All of the log's statements if any may be new, and otherwise none. Taking one in twice does no harm."""
    shards = [(shard.schema_topic, shard) for shard in state.shards.values() if shard.log == log_name]
    histories = {topic: SchemaHistory(store, topic) for topic, _ in shards if topic}
    reached = [sum(history.progress().offsets.values()) for history in histories.values()]
    # This text changes with each new shard and each new record of a schema-change topic.
    progress = f"{len(shards)} {reached}" if histories else ""
    log = state.logs[log_name]
    if progress == log.statements_read:
        return []
    log.statements_read = progress
    return [change for topic, shard in shards if topic for change in histories[topic].of(".".join(shard.captured[1:]))]
