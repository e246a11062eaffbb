"""Keeps the defaults of masked columns out of MySQL's stored schema changes. A default is a value of its column."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.connectors.ddl.sqltext import Tokens, bracketed, find, split_commas, starts, without
from lakefeed.connectors.ddl.tables import alter_clauses
from lakefeed.connectors.mysql.alterations import added_defaults
from lakefeed.connectors.mysql.ddl import MYSQL_DDL, without_versioned_comments
from lakefeed.connectors.schema_changes import masks_by_column
from lakefeed.debezium.schema_changes import DeclaredField, SchemaChange
from lakefeed.errors import TableStopped
from lakefeed.model.types import Column
from lakefeed.transforms.hashes import hasher
from lakefeed.transforms.mask import HASHED_DEFAULT, Mask

# Starts a stored default that is a hash. With nothing after it, the default is not known.
_HASH_MARK = "\0masked:"


def masked_change(change: SchemaChange, connector: str, tables: Iterable[Table]) -> SchemaChange:
    """The change as the lake may keep it. `tables` are all those of the config. Repeating it changes nothing."""
    tables = list(tables)
    if not any(table.mask for table in tables):
        return change
    masks_of = masks_by_column(change, connector, tables)
    added = added_defaults(change.statement)
    fields = [_masked_field(item, masks_of(item.name), added.get(item.name.lower())) for item in change.fields]
    try:
        parsed = list(MYSQL_DDL.statements(without_versioned_comments(change.statement)))
    except ValueError:
        return replace(change, fields=fields, statement="")
    # The stored statement has NULL for each literal from a masked column's DEFAULT on.
    secret = {
        id(token)
        for tokens in parsed
        for names, rest in _column_clauses(tokens)
        if any(map(masks_of, names)) and (at := find(rest, "DEFAULT")) is not None
        for token in rest[at:]
        if token.kind in ("text", "number", "bits")
    }
    texts = (" ".join("NULL" if id(token) in secret else token.sql for token in tokens) for tokens in parsed)
    return replace(change, fields=fields, statement="; ".join(texts) if secret else change.statement)


def column_with_hashed_default(item: DeclaredField) -> Column | None:
    """The column of a stored field whose default `masked_change` has hashed, or None for any other."""
    if item.default is None or not item.default.startswith(_HASH_MARK):
        return None
    column = MYSQL_DDL.column(item.name, item.type, item.length, item.scale, nullable=item.nullable)
    if digest := item.default.removeprefix(_HASH_MARK):
        return replace(column, default=json.dumps(digest), declared=HASHED_DEFAULT)
    return replace(column, computed_default=True)


def _masked_field(item: DeclaredField, masks: list[Mask], default_sql: str | None) -> DeclaredField:
    if not masks:
        return item
    rules = [rule for mask in masks if (rule := mask.rule(item.name))]
    if not rules:
        return replace(item, default=None, nullable=True)  # No row needs a value for a column that is dropped.
    if (item.default is None and default_sql is None) or (item.default or "").startswith(_HASH_MARK):
        return item
    digests = set()
    with suppress(TableStopped):  # A type that is not known cannot be hashed either.
        column = MYSQL_DDL.column(item.name, item.type, item.length, item.scale, default_text=item.default)
        column = column if default_sql is None else MYSQL_DDL.with_default(column, default_sql, item.length)
        if column.default is not None:
            digests = {hasher(rule)(str(json.loads(column.default))) for rule in rules}
        elif not column.computed_default:
            return replace(item, default=None)
    return replace(item, default=_HASH_MARK + (digests.pop() if len(digests) == 1 else ""))


def _column_clauses(tokens: Tokens) -> Iterator[tuple[list[str], Tokens]]:
    """For each part of an ALTER TABLE that can give a column a default: the column's names, and what follows them."""
    for clause in alter_clauses(tokens, MYSQL_DDL)[1]:
        if clause[0].keyword in ("ADD", "MODIFY", "CHANGE", "ALTER"):
            rest = without(clause[1:], "COLUMN", "IF EXISTS", "IF NOT EXISTS")
            count = 2 if starts(clause, "CHANGE") else 1
            for part in split_commas(bracketed(rest)[0]) if starts(rest, "(") else [rest]:
                yield [token.value for token in part[:count]], part[count:]
