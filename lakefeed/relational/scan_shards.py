"""Before a scan: which shards it reads, and whether it is safe to read them."""

import re

from lakefeed.config import Table
from lakefeed.connectors import Source
from lakefeed.debezium.schemas import unescape
from lakefeed.errors import LakefeedError, UsageError
from lakefeed.lake.raw import FileChanges, RawTable
from lakefeed.lake.raw_state import RawState, Shard
from lakefeed.table.completeness.known_rows import history_since
from lakefeed.table.source_shards import masked_columns, sources_by_shard, streamed_schemas


def sources_to_scan(table: Table, raw: RawTable, only: str | None, missing: bool) -> dict[str, Source]:
    """By the lake's name for the shard. `missing` leaves out the shards that have their history."""
    state = raw.state
    # Where a table has several shards or partitions, only the server knows whether there are more.
    has_one_shard = len(state.shards) == 1 and len(table.source) <= 1 and not any("*" in url for url in table.source)
    if missing and has_one_shard and all(_has_history(state, name) for name in state.active_shards):
        return {}
    sources = sources_by_shard(table, raw, only)
    if missing:
        sources = {name: source for name, source in sources.items() if not _has_history(raw.state, name)}
    for source in sources.values():
        _require_key(table, source)
    refuse_withheld_columns(table, raw, sources)
    return sources


def register_shards(raw: RawTable, names: list[str]) -> None:
    """Adds the shards to raw's state, so that events join them and no merge runs before each of them is loaded."""

    def add(state: RawState) -> FileChanges | None:
        new = {name: Shard() for name in names if name not in state.shards}
        if any(f".{known}".endswith(f".{name}") for known in state.shards for name in new):
            raise LakefeedError(f"The first events of {raw.name} came just now.", "Run the command again.")
        state.shards |= new
        return FileChanges() if new else None

    raw.update(add)


def _has_history(state: RawState, name: str) -> bool:
    """False also if Kafka has lost records of the shard since it was last loaded."""
    shard = state.shards.get(name)
    if shard is None or history_since(state, shard) is None:
        return False
    return not any(shard.topic in (gap.topic, None) and shard.loaded_ms < gap.resume_ms for gap in state.gaps)


def _require_key(table: Table, source: Source) -> None:
    if table.mode != "append" and not source.columns(table.primary_key or source.definition().key):
        raise UsageError(
            f"{source.name} has no primary key.",
            f"Name unique columns in `primary_key` of {table.name}, or set `mode: append` if rows are only inserted.",
        )


def refuse_withheld_columns(table: Table, raw: RawTable, sources: dict[str, Source]) -> None:
    """What the connector keeps out of Kafka must not enter the lake by a scan."""
    schemas = streamed_schemas(raw)
    read = {column.name for source in sources.values() for column in source.definition().columns}
    if masked := read & masked_columns(table, raw):
        raise UsageError(
            f"The connector masks or truncates {', '.join(sorted(masked))}, and a scan would load the true values.",
            f"Copy its column.mask and column.truncate settings to the `debezium` settings of {table.name}.",
        )
    sent = {_as_in_avro(unescape(name, table.debezium)) for schema in schemas for name in schema.names}
    sent |= {_as_in_avro(unescape(name, table.debezium)) for schema in schemas for name, _ in schema.hidden}
    unsent = sorted(name for name in read if _as_in_avro(name) not in sent)
    if sent and unsent and not table.debezium.keys() & {"column.exclude.list", "column.include.list"}:
        raise UsageError(
            f"No event has carried {', '.join(unsent)}, which the connector may leave out on purpose.",
            f"Copy its column.exclude.list or column.include.list to the `debezium` settings of {table.name}; "
            "if it has neither, write `column.exclude.list: ''`.",
        )


def _as_in_avro(name: str) -> str:
    """Avro's names have _ for each character that is not a letter or a digit, and before a leading digit."""
    return re.sub(r"[^A-Za-z0-9]", "_", name).lstrip("_")
