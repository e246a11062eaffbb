"""Reads definitions from a `ddl` file, from a message's schema and from the config. `check` shares these."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.connectors import connector_for
from lakefeed.connectors.ddl_files import read_ddl
from lakefeed.connectors.registry import CONFIG_TYPES
from lakefeed.debezium.schemas import SourceType
from lakefeed.errors import TableStopped
from lakefeed.lake.raw_state import RawState
from lakefeed.model.types import Column, Definition


class TableDefinition(NamedTuple):
    definition: Definition
    dialect: str


def propagated_column(name: str, dialect: str, type: SourceType, nullable: bool = True) -> Column | None:
    """The column whose database type the connector has added to a message's schema.

    None for an enum or a domain. Their names mean nothing to lakefeed, and the message's own type describes them.
    """
    try:
        return connector_for(dialect).ddl.column(name, type.name, type.length, type.scale, nullable=nullable)
    except TableStopped:
        return None


def column_of_setting(name: str, type_name: str) -> Column | None:
    """A column of the SQL type that a setting of `types` names, or None if that is no such type."""
    try:
        return CONFIG_TYPES.column(name, type_name)
    except TableStopped:
        return None


def ddl_table_names(table: Table, captured: Iterable[str]) -> list[str]:
    """The names to look for in the `ddl` file, best first. `captured` are those that the table's events have given."""
    from_topics = (topic.rpartition(".")[2] for topic in table.topics)
    return list(dict.fromkeys([*captured, *from_topics, table.name]))


def ddl_definition(table: Table, state: RawState) -> TableDefinition | None:
    if not table.ddl:
        return None
    shards = state.shards.values()
    names = ddl_table_names(table, (shard.captured[-1] for shard in shards))
    dialect = next((shard.dialect for shard in shards if shard.dialect), None)
    return TableDefinition(*read_ddl(table.ddl, names, dialect))


def joined(source: TableDefinition | None, ddl: TableDefinition | None) -> TableDefinition | None:
    """What the database said wins. The file adds the columns that the database has dropped."""
    if not (source and ddl):
        return source or ddl
    in_source, in_file = source.definition, ddl.definition
    known = {*(column.name for column in in_source.columns), *in_source.generated}
    dropped = tuple(column for column in in_file.columns if column.name not in known)
    definition = replace(
        in_source,
        columns=in_source.columns + dropped,
        key=in_source.key or in_file.key,
        added_values=tuple((dict(in_file.added_values) | dict(in_source.added_values)).items()),
    )
    return TableDefinition(definition, source.dialect)
