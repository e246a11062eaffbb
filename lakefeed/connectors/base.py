"""The `Connector` interface: all that lakefeed knows of one Debezium connector and of its database."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from lakefeed.config import Table
from lakefeed.connectors.address import Address, UrlForm
from lakefeed.connectors.catalog import TableCatalog
from lakefeed.connectors.checks import ConnectorChecks
from lakefeed.connectors.ddl.dialect import DdlDialect
from lakefeed.connectors.export_text import GEOMETRY_TYPES, Respelling, geometries_as_streamed
from lakefeed.connectors.schema_changes import SchemaChangeReader
from lakefeed.connectors.source import Source
from lakefeed.debezium.source_block import SourceBlock
from lakefeed.model.types import Column


@dataclass(frozen=True, kw_only=True)
class SourceAccess:
    """How lakefeed reads the database itself, for a table that has a `source`."""

    url: UrlForm
    driver: str  # the Python module that `open` imports
    extra: str  # the pip extra of lakefeed that installs that module
    # Takes the table's address, its config, and the index of the URL in its `source`. It must not connect yet.
    open: Callable[[Address, Table, int], Source]
    # If the catalog shows changes of rows that send no event. It reads no row of the table.
    read_catalog: Callable[[Source], TableCatalog] | None = None
    notes_dropped_shards: bool = False  # A table that a pattern no longer matches then stops the lake's table.


@dataclass(frozen=True, kw_only=True, eq=False)
class Connector:
    """One Debezium connector whose events hold whole rows, and the database behind it.

    To add one, make a folder beside mysql/ and postgres/ that builds a `Connector`, and add it to `CONNECTORS` in
    registry.py. Code outside the folder never asks which database it has. It asks for a trait or a part named here.

    The contract, which tests/connectors/test_contract.py checks for each connector in the registry:

    - `dialect` is stored in the lake, so it never changes. No two connectors share it, a name or a URL scheme.
    - A connector holds no state, and can be used from any thread. Only a `Source` talks to a database, and only
      `access.open` imports a driver, so everything else works where the driver is not installed.
    - Every trait is True or False. Only `UNIDENTIFIED`, which stands in where records do not say which connector
      wrote them, has None for some; a caller then takes the side on which a wrong guess does no harm.
    - The optional parts may be left out. Without `access`, a table cannot have a `source`, and its history comes
      from the connector's own snapshot or from an export. Without `schema_changes`, a change of the table's
      definition is learned from the events' schemas and from `ddl`.
    """

    # Its parts.

    source_block: type[SourceBlock]  # its names, and how its events give their table and their log position
    ddl: DdlDialect  # the database's types, and the SQL in which it declares tables
    schema_changes: SchemaChangeReader | None = None  # if the connector announces schema changes in a topic
    access: SourceAccess | None = None
    # If the database's exports are not tables in CSV, JSON Lines or Parquet. It takes the export, the table's config,
    # the source table as database.table and a folder for temporary files, and gives what `exports.read_export` does.
    read_export: Callable[[Path, Table, str, Path | None], Generator[pa.Table, None, None]] | None = None
    checks: ConnectorChecks = field(default_factory=ConnectorChecks)  # what `lakefeed check` looks for

    # How tables are named.

    # Tables are in schemas inside a database, and topics are named after the schema instead of the database.
    has_schemas: bool | None
    # One connector reads several such databases, so its topics and shards are named prefix.database.schema.table.
    names_database_and_schema: bool = False
    # A snapshot sends a partitioned table's rows under its own name, and again under each partition's.
    snapshots_partitions_twice: bool | None

    # What its events say of rows.

    # Changes at one log position each have a further position of their own, which is the same if they are resent.
    has_position_per_change: bool | None
    # The old row of an update or a delete may hold only the message key, with made-up values in the other columns.
    may_send_only_old_key: bool = False
    # The database checks a unique key after each row, so two rows never share it, not even inside a transaction.
    checks_keys_row_by_row: bool = False
    # Rows that a foreign key's cascade deletes or updates get no event.
    omits_cascaded_changes: bool = False
    # A TRUNCATE comes by the schema-change topic, and so may arrive after later events of its table.
    truncates_by_schema_change: bool = False
    # If an update may come without its row: what prevents that. The placeholder then means unknown, not unchanged.
    missing_row_fix: str = ""

    # What its events say of columns.

    # A column cannot be moved, so one that has changed its place among the others was dropped and added again.
    keeps_column_order: bool = False
    # Its `Source` reports `Column.number` and `Definition.added_values`, the value of a new column in older rows.
    has_column_catalog: bool = False
    # The schema of a message has each constant default whatever the type, and never a stand-in for a computed one.
    reports_exact_defaults: bool = False
    # Where it does not: the kinds of type for which a default that is reported is never such a stand-in.
    kinds_with_exact_defaults: frozenset[str] = frozenset()
    # A column that is added with a default and allows null may be null in the older rows, and no record says if it is.
    may_leave_added_column_null: bool = False
    # BOOLEAN is an integer type in the database, so one column may arrive first as a boolean and then as an integer.
    boolean_is_integer: bool = False
    # A 64-bit integer in a message may be an unsigned one, whose upper half arrives as negative numbers.
    has_unsigned_integers: bool = False

    # How it writes values.

    default_time_precision_mode: str = "adaptive"  # of Debezium's `time.precision.mode`
    time_step_ns: int = 1000  # the finest step of the database's times
    # The declared types that an update's old row never has. See `SourceBlock.placeholder_replaces_null`.
    types_without_old_value: frozenset[str] = frozenset()
    # Corrects how a streamed column is read, given its declaration and the connector's settings. It may stop the table.
    adjusted_reading: Callable[[Column, Column | None, dict[str, str]], Column] | None = None
    geometry_types: frozenset[str] = GEOMETRY_TYPES  # the declared types that it sends as WKB with an SRID
    # By declared type: turns the text that the database's export tools write into the text that events hold.
    export_respellings: Mapping[str, Respelling] = field(default_factory=dict)

    @property
    def dialect(self) -> str | None:
        """The name that the lake stores for this kind of database. None only for `UNIDENTIFIED`."""
        return self.source_block.dialect

    @property
    def title(self) -> str:
        """The database's name in messages."""
        return self.ddl.title

    @property
    def omits_unchanged_values(self) -> bool:
        """Whether an update may have null in place of a large value that it left unchanged, as with TOAST."""
        return self.source_block.omits_unchanged_values

    @property
    def announces_schema_changes(self) -> bool:
        return self.schema_changes is not None

    @property
    def streams_generated_columns(self) -> bool:
        """Whether events of changes have the values of generated columns. Those of a snapshot may, regardless."""
        return self.ddl.streams_generated_columns

    def as_streamed(self, cells: pa.Array, column: Column) -> pa.Array:
        """An export's cells of one column, spelled as events spell them. Raises ValueError for a malformed cell."""
        if column.type.element.kind != "text":
            return cells
        if column.declared in self.geometry_types:
            return geometries_as_streamed(cells)
        respell = self.export_respellings.get(column.declared)
        return respell(cells) if respell else cells
