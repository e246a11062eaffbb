"""An *image* is a row as a read of the source found it. Raw keeps its bytes, so nothing is lost before the merge."""

from typing import Any, NamedTuple

import msgspec

from lakefeed.cassandra.cql import binary
from lakefeed.cassandra.cql.scalars import UnfitForLake
from lakefeed.cassandra.cql.types import CqlTable
from lakefeed.cassandra.events.changes import MARKER, UNKNOWN, Cell, CellChange

NULL_KEY = "a clustering key is null or empty"


class RawCell(NamedTuple):
    data: bytes
    written: int = UNKNOWN
    expires: int | None = None


class Image(NamedTuple):
    key: list[bytes | None]
    cells: dict[str, RawCell] | None  # None: there is no such row

    @property
    def size(self) -> int:
        return sum(len(cell.data) for cell in (self.cells or {}).values())

    def json(self) -> bytes:
        return msgspec.json.encode({"key": self.key, "cells": self.cells})

    @classmethod
    def from_json(cls, text: str | bytes) -> "Image":
        stored = _DECODER.decode(text)
        return cls(stored.key, stored.cells)

    def is_static(self, table: CqlTable) -> bool:
        """A partition with static cells and no rows reads as one row whose clustering key is null."""
        return bool(table.clustering) and self.key[len(table.partition_key)] is None

    def decoded_key(self, table: CqlTable) -> list[Any]:
        columns = table.partition_key if self.is_static(table) else table.key
        key = [binary.decode(column.type, data) for column, data in zip(columns, self.key, strict=False)]
        if None in key:
            raise UnfitForLake(NULL_KEY)
        return key

    def decoded_cells(self, table: CqlTable) -> dict[str, Cell]:
        return {
            name: Cell(value, written, expires)
            for name, (data, written, expires) in (self.cells or {}).items()
            if name in table.by_name and (value := binary.decode(table.by_name[name].type, data)) is not None
        }

    def changes(self, table: CqlTable) -> list[CellChange]:
        key, cells = self.decoded_key(table), self.decoded_cells(table)
        if self.cells is None:
            return [CellChange("image", key, {})]
        statics = {name: cells.pop(name) for name in table.statics & cells.keys()}
        changes = [CellChange("image", key[: len(table.partition_key)], statics)] if table.statics else []
        return (
            changes if self.is_static(table) else [*changes, CellChange("image", key, cells | {MARKER: _marker(cells)})]
        )


class _Stored(msgspec.Struct):
    key: list[bytes | None]
    cells: dict[str, RawCell] | None


_DECODER = msgspec.json.Decoder(_Stored)


def _marker(cells: dict[str, Cell]) -> Cell:
    """Guesses the row marker, which CQL cannot read. Most rows begin with an INSERT, whose TTL is that of its cells."""
    known = [cell.written for cell in cells.values() if cell.written != UNKNOWN]
    expiries = [cell.expires for cell in cells.values() if cell.expires]
    return Cell(True, min(known, default=UNKNOWN), max(expiries) if cells and len(expiries) == len(cells) else None)
