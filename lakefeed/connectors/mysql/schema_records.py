"""The records of the schema-change topic of Debezium's MySQL and MariaDB connectors."""

import json
import re
from typing import Any, NamedTuple

from msgspec.structs import replace

from lakefeed.connectors.ddl.sqltext import Name
from lakefeed.connectors.mysql.binlog import binlog_position
from lakefeed.connectors.mysql.table_statements import table_effects, unlogged_change
from lakefeed.debezium.schema_changes import Action, DeclaredField, SchemaChange

_ACTIONS_WITH_COLUMNS = ("snapshot", "create", "alter", "swap")


def schema_changes(body: bytes) -> list[SchemaChange]:
    """One change for each table that the record's statement affects."""
    record = json.loads(body)
    source, statement = record["source"], record["ddl"]
    position = binlog_position(source["file"], source["pos"]).position + 1
    connector_ms, server = record.get("ts_ms") or source["ts_ms"], source.get("server_id") or 0
    listed = [_table_change(entry) for entry in record.get("tableChanges") or ()]

    def change(table: str, action: Action, **details: Any) -> SchemaChange:
        fields = next((item.fields for item in listed if item.table == table and action in _ACTIONS_WITH_COLUMNS), [])
        return SchemaChange(
            table=table,
            action=action,
            source_ms=source["ts_ms"],
            stamped_ms=connector_ms,
            position=position,
            fields=fields,
            server=server,
            **details,
        )

    if source.get("snapshot") not in (None, False, "false"):
        # A snapshot also reports a DROP TABLE and a DROP DATABASE that never happened.
        return [change(item.table, "snapshot") for item in listed if item.type != "DROP"]

    database = source.get("db") or record.get("databaseName") or ""
    # Where the server ignores the case of names, the statement need not spell them as the connector does.
    named = [f"{database}.{table}" for table in (source.get("table") or "").split(",")]
    spellings = [*(item.table for item in listed), *named, database]

    def full_name(name: Name) -> str:
        return _known_spelling(".".join((database, *name)[-2:]), spellings)

    effects = table_effects(statement)
    renamed = {full_name(new): full_name(old) for old, new in effects.renamed}
    renamed |= {item.table: item.old_name for item in listed if item.old_name}
    renamed = {new: old for new, old in renamed.items() if new != old}
    emptied = [full_name(name) for name in effects.emptied]
    changes = [change(_known_spelling(name, spellings), "drop") for name in effects.dropped_databases]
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


class _TableChange(NamedTuple):
    """An entry of the record's `tableChanges`."""

    type: str
    table: str
    old_name: str
    fields: list[DeclaredField]


def _table_change(entry: dict[str, Any]) -> _TableChange:
    # Some versions name a renamed table twice, the new name first.
    names = [name.replace('""', '"') for name in re.findall(r'"((?:[^"]|"")*)"', entry["id"])]
    fields = [_field(column) for column in (entry.get("table") or {}).get("columns") or ()]
    return _TableChange(entry["type"], ".".join(names[:2]), ".".join(names[2:]), fields)


def _known_spelling(name: str, spellings: list[str]) -> str:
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
