"""The schema-change topic of Debezium's Oracle connector.

A record lists a table's columns after a statement. Only the statement's text shows a rename, and the rows that came or
went with a partition.
"""

import json
import re
from typing import Any

from msgspec.structs import replace

from lakefeed.connectors.ddl.sqltext import Name, Tokens, find, starts, statements, without
from lakefeed.connectors.ddl.tables import DdlScript, alter_clauses
from lakefeed.connectors.oracle.ddl import ORACLE_DDL
from lakefeed.connectors.oracle.source_block import OracleSourceBlock
from lakefeed.connectors.oracle.sqltext import stored_name
from lakefeed.connectors.schema_changes import UnloggedChange
from lakefeed.connectors.table_changes import UNKNOWN_DEFAULT, TableChangesReader
from lakefeed.debezium.schema_changes import Action, DeclaredField, SchemaChange

_QUOTED_NAME = re.compile(r'"([^"]*)"')
_PARTS = ("PARTITION", "PARTITIONS", "SUBPARTITION", "SUBPARTITIONS")
_REMOVING = (*(f"{verb} {part}" for verb in ("DROP", "TRUNCATE") for part in _PARTS), "INCLUDING ROWS")
_EXCHANGING = ("EXCHANGE PARTITION", "EXCHANGE SUBPARTITION")


class OracleSchemaChanges(TableChangesReader):
    dialect = ORACLE_DDL.name
    ddl = ORACLE_DDL
    source_block = OracleSourceBlock

    def read(self, record: bytes) -> list[SchemaChange]:
        members = json.loads(record)
        source, tokens = members["source"], _first_statement(members["ddl"] or "")
        in_snapshot = source.get("snapshot") not in (None, False, "false", "incremental")
        schema = members.get("schemaName") or source["schema"]

        def change(name: Name, action: Action, **details: Any) -> SchemaChange:
            return SchemaChange(
                table=".".join((schema, *name)[-2:]),
                action=action,
                source_ms=int(source["ts_ms"]),
                stamped_ms=int(members.get("ts_ms") or source["ts_ms"]),
                # A statement is its own transaction, and its `commit_scn` is that of the one before it.
                position=int(source["scn"]) + (0 if in_snapshot else 1),
                **details,
            )

        if starts(tokens, "TRUNCATE TABLE"):
            return [change(ORACLE_DDL.qualified_name(tokens[2:])[0], "truncate")]
        altered, clauses = alter_clauses(tokens, ORACLE_DDL)
        statement, changes = _without_values(tokens), []
        for entry in members["tableChanges"]:
            name = tuple(_QUOTED_NAME.findall(entry["id"])[:3])  # A renamed table's old name may follow.
            fields = self._fields((entry.get("table") or {}).get("columns") or [], tokens)
            if entry["type"] == "DROP":
                changes += [] if in_snapshot else [change(name, "drop")]
            elif in_snapshot or entry["type"] == "CREATE":
                changes.append(change(name, "snapshot" if in_snapshot else "create", fields=fields))
            elif any(starts(clause, "RENAME TO") for clause in clauses):
                old = change(altered, "drop")
                changes += [old, change(name, "swap", fields=fields, renamed_from=old.table)]
            else:
                changes.append(change(name, "alter", fields=fields, statement=statement))
        if clauses and (other := find(tokens, "WITH TABLE")):  # It has exchanged its rows with a partition.
            changes.append(change(ORACLE_DDL.qualified_name(tokens[other + 2 :])[0], "alter", statement=statement))
        return changes

    def _fields(self, columns: list[dict[str, Any]], statement: Tokens) -> list[DeclaredField]:
        """The connector's parser does not report an identity or a virtual column, so the statement is read for them."""
        name = ORACLE_DDL.qualified_name(statement[2:])[0] if len(statement) > 2 else ("",)
        script = DdlScript(f'CREATE TABLE "{name[-1]}"; {" ".join(token.sql for token in statement)}', ORACLE_DDL)
        written = {own.name: own for table in script.tables.values() for own in table.columns.values()}
        fields = []
        for column in columns:
            item, own = self.field(column), written.get(column["name"])
            is_virtual = bool(
                (column.get("generated") and not column.get("autoIncremented")) or (own and own.generated)
            )
            default = item.default or (UNKNOWN_DEFAULT if own and own.default else None)
            fields.append(replace(item, default=default, generated=is_virtual))
        return fields

    def renamed_columns(self, change: SchemaChange) -> dict[str, str]:
        renames = (clause[2:] for clause in _clauses(change) if starts(clause, "RENAME COLUMN"))
        return {stored_name(names[0]): stored_name(names[2]) for names in renames if len(names) > 2}

    def dropped_columns(self, change: SchemaChange) -> set[str]:
        drops = (clause[2:] for clause in _clauses(change) if starts(clause, "DROP COLUMN"))
        return {stored_name(name) for rest in drops for name in rest[:1]}

    def unlogged_change(self, change: SchemaChange) -> UnloggedChange | None:
        for clause in _clauses(change):
            if found := next((words for words in (*_REMOVING, *_EXCHANGING) if find(clause, words) is not None), None):
                return UnloggedChange(found, only_removes=found in _REMOVING)
            type = without(clause[2:], "TYPE") if starts(clause, "ALTER") else []
            if type and type[0].keyword in ("CHAR", "CHARACTER", "NCHAR"):
                return UnloggedChange("MODIFY to a CHAR, which pads its values,", only_removes=False)
        return None


def _first_statement(sql: str) -> Tokens:
    """No words if the text cannot be read."""
    try:
        return next(ORACLE_DDL.statements(sql), [])
    except ValueError:
        return []


def _clauses(change: SchemaChange) -> list[Tokens]:
    """The stored statement is in standard form already."""
    try:
        return alter_clauses(next(statements(change.statement, ORACLE_DDL.token_pattern), []), ORACLE_DDL)[1]
    except ValueError:
        return []


def _without_values(tokens: Tokens) -> str:
    """The statement as it is stored. A default or the bound of a partition may be a value of a masked column."""
    words = (f'"{stored_name(token)}"' if "#" in token.sql and token.kind == "word" else token.sql for token in tokens)
    return " ".join("NULL" if own.kind in ("text", "number") else word for own, word in zip(tokens, words, strict=True))
