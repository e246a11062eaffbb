"""The records of MySQL's schema-change topic."""

import json
import re
from typing import Any, Literal

from msgspec import Struct

from lakefeed.debezium.position import binlog_position

Action = Literal["snapshot", "create", "alter", "swap", "drop", "truncate"]

_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)


class DeclaredField(Struct, array_like=True):
    name: str
    type: str
    length: int | None
    scale: int | None
    nullable: bool
    default: str | None


class SchemaChange(Struct, omit_defaults=True):
    table: str  # database.table
    action: Action
    source_ms: int
    stamped_ms: int
    position: int
    statement: str = ""
    fields: list[DeclaredField] = []  # after the change
    server: int = 0  # the server_id of the server that first ran the statement, or 0 if it was not recorded


def schema_changes(body: bytes) -> list[SchemaChange]:
    record = json.loads(body)
    source, statement = record["source"], record["ddl"]
    position = binlog_position(source["file"], source["pos"]).position + 1
    in_snapshot = source.get("snapshot") not in (None, False, "false")
    server = source.get("server_id") or 0
    verb = _COMMENT.sub("", statement).strip().upper()

    def change(table: str, action: Action, fields: list[DeclaredField]) -> SchemaChange:
        stamped = record.get("ts_ms") or source["ts_ms"]
        text = statement * (action == "alter")
        return SchemaChange(table, action, source["ts_ms"], stamped, position, text, fields, server)

    if verb.startswith("TRUNCATE") and source.get("table") and not in_snapshot:
        return [change(f"{source['db']}.{source['table']}", "truncate", [])]
    changes = []
    for entry in record.get("tableChanges") or ():
        # A renamed table is named twice, the new name first.
        names = [name.replace('""', '"') for name in re.findall(r'"((?:[^"]|"")*)"', entry["id"])]
        table = ".".join(names[:2])
        fields = [_field(column) for column in (entry.get("table") or {}).get("columns") or ()]
        if in_snapshot:  # it also reports a DROP that never happened
            changes += [change(table, "snapshot", fields)] if entry["type"] != "DROP" else []
        elif entry["type"] == "DROP":
            changes.append(change(table, "drop", []))
        else:
            if names[2:] not in ([], names[:2]):
                changes.append(change(".".join(names[2:]), "drop", []))
            swapped = len(names) > 2 or verb.startswith("RENAME")
            changes.append(
                change(table, "swap" if swapped else "create" if entry["type"] == "CREATE" else "alter", fields)
            )
    return changes


def _field(column: dict[str, Any]) -> DeclaredField:
    return DeclaredField(
        column["name"],
        column["typeName"],
        column.get("length"),
        column.get("scale"),
        column.get("optional", True),
        column.get("defaultValueExpression"),
    )
