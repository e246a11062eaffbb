"""Finds the rows in which the lake differs from a read of the source. Both sides wait in DuckDB, which may spill."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any, Literal, NamedTuple

import duckdb
import pyarrow as pa

from lakefeed.cassandra.cql import binary
from lakefeed.cassandra.events.images import Image
from lakefeed.cassandra.source.reader import CassandraReader
from lakefeed.cassandra.source.tokens import in_parallel, remaining
from lakefeed.cassandra.table import records
from lakefeed.cassandra.table.load import problem_of
from lakefeed.cassandra.table.resolve import fill, in_parts, stream
from lakefeed.config import Table
from lakefeed.errors import NotReady
from lakefeed.lake.store import Store
from lakefeed.table.current_table import CurrentTable

# CQL gives a TTL as whole seconds left, so an expiry is known only this well.
EXPIRY_SLACK = 2
_READERS = 4
_READ = pa.schema([("_partition", "binary"), ("_row", "binary"), ("image", "binary")])


class Held(NamedTuple):
    """A row of the lake."""

    values: dict[str, Any]
    write_times: dict[str, int]
    expiries: dict[str, int]
    next_expiry: int | None


class CellMismatch(NamedTuple):
    kind: Literal["missing", "extra", "changed"]
    columns: list[str]


class Suspect(NamedTuple):
    key: list[bytes]
    read: Image
    held: Held | None


class CellComparison:
    def __init__(
        self, store: Store, table: Table, db: duckdb.DuckDBPyConnection, reader: CassandraReader, times: bool
    ) -> None:
        self._store, self._table, self._db, self._reader, self._times = store, table, db, reader, times
        self._definition = reader.table
        self._whole = True
        self.lake_rows = self.source_rows = 0
        self.static_only = 0  # partitions with static values and no rows, which a SELECT shows as one row each
        self.now = 0  # the second as of which the lake was last read

    def read_source(self, progress: Callable[[int], None] = lambda _: None) -> None:
        def images() -> Iterator[Image]:
            with closing(in_parallel(self._reader.scan, remaining([], _READERS), _READERS, self._reader.stop)) as pages:
                for page in pages:
                    rows = [image for _, image in page if not image.is_static(self._definition)]
                    yield from rows
                    self.static_only += len(page) - len(rows)
                    self.source_rows += len(page)
                    progress(self.source_rows)

        self._keep(images())

    def narrow_to(self, images: Iterable[Image]) -> int:
        """From now on only these rows are compared. Returns how many they are."""
        self._keep(images)
        self._whole = False
        return int(self._db.sql("SELECT count(*) FROM _source_rows").fetchall()[0][0])

    def suspects(self) -> Iterator[Suspect]:
        """Against the lake as it is now."""
        live = CurrentTable(self._store, self._table, self._db).cells
        if live is None:
            raise NotReady(f"{self._table.name} has no rows yet.", f"Run `lakefeed snapshot {self._table.name}`.")
        table, self.now = self._definition, live.plan.now
        numbers = {name: at for at, name in enumerate(live.plan.definition.by_name)}
        columns = ", ".join(f"c{numbers[name]}" for name in table.by_name)
        query = f"""
            SELECT image, _visible, _write_times, _expiries, _next_expiry, {columns}
            FROM _source_rows {"FULL" if self._whole else "LEFT"} JOIN (FROM {live.records} WHERE _visible)
            USING (_partition, _row)
        """
        for text, visible, times, expiries, next_expiry, *values in stream(self._db, query):
            held = None
            if visible:
                held = Held(dict(zip(table.by_name, values, strict=True)), dict(times), dict(expiries), next_expiry)
                self.lake_rows += self._whole
            if text:
                read = Image.from_json(text)
            else:
                read = Image([binary.encode(c.type, value) for c, value in zip(table.key, values, strict=False)], None)
            if self.mismatch(read, held):
                yield Suspect([part or b"" for part in read.key], read, held)

    def mismatch(self, read: Image, held: Held | None) -> CellMismatch | None:
        if read.cells is None:
            return held and CellMismatch("extra", [])
        if held is None:
            return CellMismatch("missing", [])
        reader, columns = self._reader, []
        for column in reader.columns:
            name, cell = column.name, read.cells.get(column.name)
            if name in reader.with_value:
                try:
                    same = repr(cell and binary.decode(column.type, cell.data)) == repr(held.values[name])
                except ValueError:
                    same = False
            else:
                same = (cell is None) == (held.values[name] is None)
            if not same:
                columns.append(name)
            elif self._times and cell and held.values[name] is not None and name in reader.with_write_time:
                columns += [f"writetime({name})"] * (held.write_times.get(name) != cell.written)
                columns += [f"ttl({name})"] * (abs(held.expiries.get(name, 0) - (cell.expires or 0)) > EXPIRY_SLACK)
        return CellMismatch("changed", columns) if columns else None

    def problem(self, image: Image) -> str | None:
        """Why no repair can bring the row into the lake."""
        return problem_of(image, self._definition)

    def _keep(self, images: Iterable[Image]) -> None:
        def placed() -> Iterator[tuple[bytes, bytes, bytes]]:
            for image in images:
                try:
                    place = records.address(self._definition, image.decoded_key(self._definition))
                except ValueError:  # no row of the lake has this key
                    place = binary.join(image.key), b""
                yield *place, image.json()

        fill(self._db, "_next_source_rows", _READ, in_parts(_READ, placed()))
        self._db.execute("DROP TABLE IF EXISTS _source_rows; ALTER TABLE _next_source_rows RENAME TO _source_rows")
