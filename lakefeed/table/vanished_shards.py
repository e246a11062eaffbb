"""Shards that the lake holds and the source no longer has, as after a partition was dropped. No event says so."""

from contextlib import closing

from lakefeed.config import Config, Table
from lakefeed.connectors import Source, connector_for, parse_address
from lakefeed.connectors.address import fits
from lakefeed.errors import NotReady
from lakefeed.lake.loads import Load
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import Shard
from lakefeed.table.source_shards import place_at, sources_by_shard


def witness_of_vanishing(raw: RawTable, name: str, paired: dict[str, Source]) -> Source | None:
    """Another table of the server on which the shard `name` was, if that server says that the shard's table is gone.

    None if the shard may only be missing from the `source` setting. `paired` is the result of `sources_by_shard`.
    """
    shard = raw.state.shards[name]
    schema, table = ["", *(shard.captured if shard.source or shard.topic else name.split("."))][-2:]
    witnesses: dict[tuple[int | None, str, str], Source] = {}
    for own, source in paired.items():
        connector = raw.state.shards.get(own, Shard()).connector
        if connector and shard.connector:
            may_share_server = connector == shard.connector
        else:
            may_share_server = _is_all_partitions(source) or _would_match(source.root or source, schema, table)
        if may_share_server:
            database = source.address.database if connector_for(source.dialect).has_schemas else ""
            witnesses.setdefault(((source.root or source).index, source.address.server, database), source)
    for source in witnesses.values():
        with closing(source):
            # A detached partition is still a table, but a SELECT of the source no longer returns its rows.
            if not (_is_all_partitions(source) or (schema and source.lacks(schema, table))):
                return None
    return next(iter(witnesses.values()), None)


def empty_shard(config: Config, table: Table, raw: RawTable, name: str, witness: Source, wait: float) -> None:
    """Loads no rows at the server's position. If the table comes back, its later events count."""
    with closing(witness):
        place = place_at(raw, name, "scan", witness.position(wait))
    if name in sources_by_shard(table, raw):  # It came back, perhaps with rows from before that position.
        raise NotReady(f"The table of the shard {name} was made again just now.", "Run the command again.")
    Load(config, table, raw, place, witness.definition()).commit([])


def _is_all_partitions(source: Source) -> bool:
    """Whether the `source` setting names nothing but one partitioned table."""
    urls = source.table.source
    address = parse_address(urls[0])
    if len(urls) > 1 or address.is_pattern:
        return False
    with closing(source):
        return bool(source.root or source.partitions())


def _would_match(source: Source, schema: str, table: str) -> bool:
    address = parse_address(source.table.source[source.index or 0])
    return fits(address.name, f"{schema}.{table}")
