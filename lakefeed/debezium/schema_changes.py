"""A change of a table's definition, as the lake stores it. Each connector reads its own schema-change topic."""

from typing import Literal

from msgspec import Struct

# "snapshot" is the definition that the connector found when it started. "swap" is another table taking this one's name.
Action = Literal["snapshot", "create", "alter", "swap", "drop", "truncate"]


class DeclaredField(Struct, array_like=True):
    """A column in the database's own terms."""

    name: str
    type: str
    length: int | None
    scale: int | None
    nullable: bool
    default: str | None
    generated: bool = False  # from other columns, where the connector does not stream such values


class SchemaChange(Struct, omit_defaults=True):
    table: str  # database.table, or only the database if all of it was dropped
    action: Action
    source_ms: int  # when the statement began, by the database's clock
    stamped_ms: int  # when the connector first sent it, by the connector's clock
    position: int
    statement: str = ""
    fields: list[DeclaredField] = []  # after the change
    server: int = 0  # the server_id of the server that first ran the statement, or 0 if it was not recorded
    renamed_from: str = ""  # of a swap: the table that took this one's name
    is_new: bool = False  # of a create: it would have failed if the table had existed
    repeated_ms: int = 0  # when the connector last sent it again
