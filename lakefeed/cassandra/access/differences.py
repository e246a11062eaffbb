"""Finds the rows in which the lake differs from a read of the source. Both sides wait in DuckDB, which may spill."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import count
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from lakefeed.cassandra.cql import binary
from lakefeed.cassandra.cql.types import CqlColumn
from lakefeed.cassandra.events.images import Image, RawCell
from lakefeed.cassandra.source.reader import CassandraReader
from lakefeed.cassandra.source.tokens import in_parallel, remaining
from lakefeed.cassandra.table import records
from lakefeed.cassandra.table.current import current_cells
from lakefeed.cassandra.table.resolve import fill, in_parts, stream
from lakefeed.config import Table
from lakefeed.errors import NotReady
from lakefeed.lake.store import Store
from lakefeed.model.verify_report import DifferenceKind

EXPIRY_SLACK = 2  # seconds; CQL gives a TTL as the whole seconds left, so an expiry is known only this well
_THREADS = 4
_SOURCE_ROWS = pa.schema([("_partition", "binary"), ("_row", "binary"), ("image", "binary")])
_table_numbers = count()


class LakeRow(NamedTuple):
    values: dict[str, Any]
    write_times: dict[str, int]
    expiries: dict[str, int]
    next_expiry: int | None


class CellMismatch(NamedTuple):
    kind: DifferenceKind
    columns: list[str]


class Suspect(NamedTuple):
    """A row that differed when it was last read."""

    key: list[bytes]
    source_row: Image
    lake_row: LakeRow | None


class CellDifferences:
    """Only `read_source` uses the reader's connection. The reader also says which columns and times are compared."""

    def __init__(
        self, store: Store, table: Table, db: duckdb.DuckDBPyConnection, reader: CassandraReader, *, compare_times: bool
    ) -> None:
        self.source_rows = 0
        self.lake_rows = 0  # counted by `suspects`, before `narrow_to`
        self.static_only = 0  # partitions with static values and no rows, which a SELECT shows as one row each
        self._store, self._table, self._db = store, table, db
        self._reader, self._definition, self._compare_times = reader, reader.table, compare_times
        self._kept_rows = f"_source_rows_{next(_table_numbers)}"
        self._is_narrowed = False

    def read_source(self, progress: Callable[[int], None]) -> None:
        def images() -> Generator[Image, None, None]:
            ring = remaining([], _THREADS)
            with closing(in_parallel(self._reader.scan, ring, _THREADS, self._reader.stop)) as pages:
                for page in pages:
                    rows = [image for _, image in page if not image.is_static(self._definition)]
                    yield from rows
                    self.static_only += len(page) - len(rows)
                    self.source_rows += len(page)
                    progress(self.source_rows)

        with closing(images()) as read:
            self._keep(read)

    def narrow_to(self, images: Iterable[Image]) -> int:
        """From now on only these rows of the source are compared. Returns how many they are."""
        self._keep(images)
        self._is_narrowed = True
        [(rows,)] = self._db.sql(f"SELECT count(*) FROM {self._kept_rows}").fetchall()
        return int(rows)

    def drop(self) -> None:
        self._db.execute(f"DROP TABLE IF EXISTS {self._kept_rows}")

    def suspects(self) -> Iterator[Suspect]:
        """Compares the source's rows, as they were read, with the lake as it is now."""
        lake = current_cells(self._store, self._table, self._db)
        if lake is None:
            raise NotReady(f"{self._table.name} has no rows yet.", f"Run `lakefeed snapshot {self._table.name}`.")
        table = self._definition
        numbers = {name: at for at, name in enumerate(lake.plan.definition.by_name)}
        columns = ", ".join(f"c{numbers[name]}" for name in table.by_name)
        query = f"""
            SELECT image, _visible, _write_times, _expiries, _next_expiry, {columns}
            FROM {self._kept_rows} {"LEFT" if self._is_narrowed else "FULL"} JOIN (FROM {lake.records} WHERE _visible)
            USING (_partition, _row)
        """
        for image_json, in_lake, times, expiries, next_expiry, *values in stream(self._db, query):
            lake_row = None
            if in_lake:
                by_name = dict(zip(table.by_name, values, strict=True))
                lake_row = LakeRow(by_name, dict(times), dict(expiries), next_expiry)
                if not self._is_narrowed:
                    self.lake_rows += 1
            if image_json:
                source_row = Image.from_json(image_json)
            else:  # The key's columns come first among the values.
                key = zip(table.key, values, strict=False)
                source_row = Image([binary.encode(column.type, value) for column, value in key], None)
            if self.mismatch(source_row, lake_row):
                yield Suspect([part or b"" for part in source_row.key], source_row, lake_row)

    def mismatch(self, source_row: Image, lake_row: LakeRow | None) -> CellMismatch | None:
        if source_row.cells is None:
            return CellMismatch("extra", []) if lake_row else None
        if lake_row is None:
            return CellMismatch("missing", [])
        columns = []
        for column in self._reader.columns:
            name, cell = column.name, source_row.cells.get(column.name)
            if not self._has_same_value(column, cell, lake_row.values[name]):
                columns.append(name)
            elif self._compare_times and name in self._reader.with_write_time:
                if cell is None or lake_row.values[name] is None:
                    continue
                if lake_row.write_times.get(name) != cell.written:
                    columns.append(f"writetime({name})")
                if abs(lake_row.expiries.get(name, 0) - (cell.expires or 0)) > EXPIRY_SLACK:
                    columns.append(f"ttl({name})")
        return CellMismatch("changed", columns) if columns else None

    def _has_same_value(self, column: CqlColumn, cell: RawCell | None, lake_value: object) -> bool:
        if column.name not in self._reader.with_value:  # All that is known is whether the source has a value.
            return (cell is None) == (lake_value is None)
        try:
            source_value = binary.decode(column.type, cell.data) if cell else None
        except ValueError:
            return False
        return repr(source_value) == repr(lake_value)  # Unlike ==, this finds NaN equal to NaN, and 0.0 unlike -0.0.

    def _keep(self, images: Iterable[Image]) -> None:
        def addressed() -> Iterator[tuple[bytes, bytes, bytes]]:
            for image in images:
                try:
                    address = records.address(self._definition, image.decoded_key(self._definition))
                except ValueError:  # No row of the lake can have this key.
                    address = binary.join(image.key), b""
                yield *address, image.json()

        # `images` may be read from the kept rows, so those are replaced only afterwards.
        fill(self._db, "_next_source_rows", _SOURCE_ROWS, in_parts(_SOURCE_ROWS, addressed()))
        self.drop()
        self._db.execute(f"ALTER TABLE _next_source_rows RENAME TO {self._kept_rows}")
