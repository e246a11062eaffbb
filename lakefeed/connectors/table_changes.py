"""Reads a schema-change topic by its records' `tableChanges`, which list a table's columns after each change."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.connectors.ddl.dialect import DdlDialect
from lakefeed.connectors.schema_changes import SchemaChangeReader, masks_by_column
from lakefeed.debezium.schema_changes import Action, DeclaredField, SchemaChange
from lakefeed.debezium.source_block import SourceBlock
from lakefeed.errors import TableStopped
from lakefeed.model.types import Column, Definition

_ACTIONS: dict[str, Action] = {"CREATE": "create", "ALTER": "alter", "DROP": "drop"}
_QUOTED_NAME = re.compile(r'"((?:[^"]|"")*)"')
UNKNOWN_DEFAULT = "unknown()"  # Like any function, it counts as computed.


class TableChangesReader(SchemaChangeReader):
    """It keeps no statement's text, so it cannot tell a rename from a drop and an addition, and planning asks.

    A subclass sets `dialect`, `ddl` and `source_block`.
    """

    ddl: ClassVar[DdlDialect]
    source_block: ClassVar[type[SourceBlock]]

    def read(self, record: bytes) -> list[SchemaChange]:
        members = json.loads(record)
        block = msgspec.convert(members["source"], self.source_block)
        [position] = self.source_block.positions([block]).position.to_pylist()
        position = position or 0  # A first snapshot has none if the database has captured no change yet.
        in_snapshot = block.snapshot not in (None, False, "false", "incremental")
        return [
            SchemaChange(
                table=self.table_name([name.replace('""', '"') for name in _QUOTED_NAME.findall(entry["id"])]),
                action="snapshot" if in_snapshot else _ACTIONS[entry["type"]],
                source_ms=int(block.ts_ms),
                stamped_ms=int(members.get("ts_ms") or block.ts_ms),
                position=position if in_snapshot else self.place_in_stream(position),
                fields=[self.field(column) for column in (entry.get("table") or {}).get("columns") or ()],
            )
            for entry in members["tableChanges"]
        ]

    def table_name(self, parts: list[str]) -> str:
        """The name that the table's shard has after its connector's. `parts` are those of the entry's `id`."""
        return ".".join(parts)

    def place_in_stream(self, position: int) -> int:
        """The first position whose rows come after a change that has this position in its `source`."""
        return position

    def field(self, column: dict[str, Any]) -> DeclaredField:
        return DeclaredField(
            name=column["name"],
            type=column["typeName"],
            length=column.get("length"),
            scale=column.get("scale"),
            nullable=column.get("optional", True),
            default=column.get("defaultValueExpression"),  # as SQL
        )

    def masked(self, change: SchemaChange, topic: str, tables: Iterable[Table]) -> SchemaChange:
        masks_of, fields = masks_by_column(change, topic, tables), []
        for item in change.fields:
            if not (masks := masks_of(item.name)):
                fields.append(item)
            elif any(mask.rule(item.name) for mask in masks):
                fields.append(replace(item, default=item.default and UNKNOWN_DEFAULT))
            else:  # No row needs a value for a column that is dropped.
                fields.append(replace(item, default=None, nullable=True))
        return replace(change, fields=fields)

    def columns(self, change: SchemaChange) -> dict[str, Column]:
        columns = {}
        for item in (item for item in change.fields if not item.generated):
            with suppress(TableStopped, ValueError):
                columns[item.name] = self.ddl.column(
                    item.name, item.type, item.length, item.scale, nullable=item.nullable, default_sql=item.default
                )
        return columns

    def definition(self, change: SchemaChange) -> Definition | None:
        generated = tuple(item.name for item in change.fields if item.generated)
        return Definition(tuple(self.columns(change).values()), generated=generated) if change.fields else None

    def renamed_columns(self, change: SchemaChange) -> dict[str, str]:
        return {}

    def dropped_columns(self, change: SchemaChange) -> set[str]:
        return set()
