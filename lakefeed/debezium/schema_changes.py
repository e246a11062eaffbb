"""The records of MySQL's schema-change topic."""

import json
import re
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from lakefeed.connectors.mysql.table_statements import Name, table_effects, unlogged_change
from lakefeed.model.position import binlog_position

Action = Literal["snapshot", "create", "alter", "swap", "drop", "truncate"]

_DECLARING = ("snapshot", "create", "alter", "swap")


class DeclaredField(Struct, array_like=True):
    name: str
    type: str
    length: int | None
    scale: int | None
    nullable: bool
    default: str | None


class SchemaChange(Struct, omit_defaults=True):
    table: str  # database.table, or only the database if all of it was dropped
    action: Action
    source_ms: int
    stamped_ms: int
    position: int
    statement: str = ""
    fields: list[DeclaredField] = []  # after the change
    server: int = 0  # the server_id of the server that first ran the statement, or 0 if it was not recorded
    renamed_from: str = ""  # of a swap: the table that took this one's name
    is_new: bool = False  # of a create: it would have failed if the table had existed
    repeated_ms: int = 0  # when the connector last sent it again


def schema_changes(body: bytes) -> list[SchemaChange]:
    record = json.loads(body)
    source, statement = record["source"], record["ddl"]
    position = binlog_position(source["file"], source["pos"]).position + 1
    stamped_ms, server = record.get("ts_ms") or source["ts_ms"], source.get("server_id") or 0
    listed = [_listed(entry) for entry in record.get("tableChanges") or ()]

    def change(table: str, action: Action, **details: Any) -> SchemaChange:
        fields = next((item.fields for item in listed if item.table == table and action in _DECLARING), [])
        return SchemaChange(table, action, source["ts_ms"], stamped_ms, position, "", fields, server, **details)

    if source.get("snapshot") not in (None, False, "false"):
        # A snapshot also reports a DROP TABLE and a DROP DATABASE that never happened.
        return [change(item.table, "snapshot") for item in listed if item.type != "DROP"]

    database = source.get("db") or record.get("databaseName") or ""
    # Where the server ignores the case of names, the statement need not spell them as the connector does.
    named = [f"{database}.{table}" for table in (source.get("table") or "").split(",")]
    spellings = [*(item.table for item in listed), *named, database]

    def full_name(name: Name) -> str:
        return _spelled(".".join((database, *name)[-2:]), spellings)

    effects = table_effects(statement)
    renamed = {full_name(new): full_name(old) for old, new in effects.renamed}
    renamed |= {item.table: item.old_name for item in listed if item.old_name}
    renamed = {new: old for new, old in renamed.items() if new != old}
    emptied = [full_name(name) for name in effects.emptied]
    changes = [change(_spelled(name, spellings), "drop") for name in effects.dropped_databases]
    changes += [change(table, "truncate") for table in emptied]
    for new, old in renamed.items():
        changes += [change(old, "drop"), change(new, "swap", renamed_from=old)]
    altered = [full_name(name) for name in effects.exchanged]
    if not listed and not emptied and unlogged_change(statement):
        altered += [full_name(name) for name in effects.altered]
    for item in listed:
        if item.type == "DROP":
            changes.append(change(item.table, "drop"))
        elif item.type == "CREATE" and item.table not in renamed:
            changes.append(change(item.table, "create", is_new=effects.creates_new_table))
        elif item.table not in (*renamed, *renamed.values(), *emptied):
            altered.append(item.table)
    return changes + [replace(change(table, "alter"), statement=statement) for table in dict.fromkeys(altered)]


class _Listed(NamedTuple):
    """An entry of the record's `tableChanges`."""

    type: str
    table: str
    old_name: str
    fields: list[DeclaredField]


def _listed(entry: dict[str, Any]) -> _Listed:
    # Some versions name a renamed table twice, the new name first.
    names = [name.replace('""', '"') for name in re.findall(r'"((?:[^"]|"")*)"', entry["id"])]
    fields = [_field(column) for column in (entry.get("table") or {}).get("columns") or ()]
    return _Listed(entry["type"], ".".join(names[:2]), ".".join(names[2:]), fields)


def _spelled(name: str, spellings: list[str]) -> str:
    return name if name in spellings else next((known for known in spellings if known.lower() == name.lower()), name)


def _field(column: dict[str, Any]) -> DeclaredField:
    return DeclaredField(
        column["name"],
        column["typeName"],
        column.get("length"),
        column.get("scale"),
        column.get("optional", True),
        column.get("defaultValueExpression"),
    )
