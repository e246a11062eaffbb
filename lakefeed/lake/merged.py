"""A merged table. Each version is one folder of plain Parquet, which a Hive table can point at as well."""

import copy
import json
from collections.abc import Callable, Iterable
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake.transaction import AddAction
from msgspec import Struct

from lakefeed import clock
from lakefeed.errors import LakefeedError
from lakefeed.lake.delta import StatefulTable
from lakefeed.lake.raw import RawFile, fresh_name
from lakefeed.lake.row_groups import gathered
from lakefeed.lake.store import Store
from lakefeed.model.types import Type

OWN_COLUMNS = pa.schema([("_shard", pa.string()), ("_ts_ms", pa.int64()), ("_order", pa.binary())])
ROW_GROUP_ROWS = 131_072
_ROW_GROUP_BYTES = 24 << 20
_MANIFEST = "_manifest.json"  # Hive skips names that start with an underscore
# How Spark and Hive tell that a file's old dates are Gregorian. Without it, Spark 3 refuses timestamps before 1900,
# and a Hive that knows both calendars takes dates before 1582 for Julian.
_GREGORIAN = {"org.apache.spark.version": "3.5.0", "writer.date.proleptic": "true"}


class MergeCursor(Struct, frozen=True):
    """The raw rows that a version holds: those committed by `stamp` that the source stamped before the cutoff."""

    stamp: int
    cutoff_ms: int | None = None

    def holds(self, file: RawFile) -> bool:
        return file.stamp <= self.stamp and (self.cutoff_ms is None or file.last_ms < self.cutoff_ms)


class StoredColumn(Struct, frozen=True):
    name: str
    type: Type
    source_name: str  # before `renames`
    reborn: dict[str, bytes] = {}  # by shard: rows up to here are from before it was dropped and added again
    backfill: str = ""  # the setting, as JSON, that its older rows took


class DataFile(Struct, omit_defaults=True):
    name: str
    size: int
    rows: int
    # The least key that belongs in it, as text; the next file's is its bound. Empty for the first file.
    start: list[str | None] = []
    int96: bool = True  # how it stores timestamps; format 1 knew no other way
    origin: str = ""  # the folder and name that it was first written under; later versions link or copy it


class Manifest(Struct, omit_defaults=True):
    """All that the next merge needs to know of a version."""

    columns: list[StoredColumn]
    key: list[str]
    files: list[DataFile]
    clustered: bool  # each file holds one range of keys
    source_ms: int  # the latest source time that it may hold
    floors: dict[str, bytes] = {}
    through: dict[str, bytes] = {}  # by shard: no row has a greater order
    renames: list[str] = []  # the source's column renames that were applied
    resnapshots: dict[str, bytes] = {}  # by shard: the connector's snapshot that replaced its rows

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    @property
    def schema(self) -> pa.Schema:
        return merged_schema(self.columns)

    @property
    def has_int96(self) -> bool:
        """True for a version of format 1 with timestamps or dates, which a merge must rewrite.

        Some readers misread its INT96 timestamps, and Spark 3 refuses its old dates, whose calendar is not marked.
        """
        return _has_type(self.schema, pa.types.is_temporal) and any(file.int96 for file in self.files)


class Version(Struct, omit_defaults=True):
    folder: str
    cursor: MergeCursor
    published_ms: int
    day: date | None = None
    transform: str = ""  # names the one that made its published files from its whole rows


class MergedState(Struct, omit_defaults=True):
    generation: str  # of the raw table
    current: Version
    days: list[Version] = []  # the retained ones, oldest first
    marks: list[Version] = []  # what was merged when, for raw's expiry; their folders may be gone
    retired: dict[str, int] = {}  # folders that readers may still hold, and since when
    last_day: date | None = None
    swept_ms: int = 0

    @property
    def folders(self) -> set[str]:
        return {version.folder for version in (self.current, *self.days)}

    def expire(self, until_ms: int) -> Version | None:
        """Gives up the days that were published by then, and returns the last version that was."""
        old = [mark for mark in self.marks if mark.published_ms <= until_ms]
        self.marks = old[-1:] + self.marks[len(old) :]
        self.move_to(self.current, [day for day in self.days if day.published_ms > until_ms or day == self.current])
        return old[-1] if old else None

    def move_to(self, current: Version, days: list[Version]) -> None:
        before = self.folders
        self.current, self.days = current, days
        self.retired |= dict.fromkeys(before - self.folders, clock.now_ms())


def merged_schema(columns: Iterable[StoredColumn]) -> pa.Schema:
    return pa.schema([*(pa.field(column.name, column.type.arrow()) for column in columns), *OWN_COLUMNS])


def has_timestamps(schema: pa.Schema) -> bool:
    return _has_type(schema, pa.types.is_timestamp)


def _has_type(fields: Iterable[pa.Field], matches: Callable[[pa.DataType], bool]) -> bool:
    """Also inside arrays, maps and structs."""
    types = (field.type for field in fields)
    return any(matches(type) or _has_type(map(type.field, range(type.num_fields)), matches) for type in types)


class MergedTable:
    def __init__(self, store: Store, name: str, layer: str = "merged") -> None:
        self.store, self.name = store, name
        self.folder = self._published = f"{layer}/{name}"
        self.delta = StatefulTable(store, self.folder, MergedState)
        self.refresh()

    def refresh(self) -> None:
        self.delta.refresh()
        self.state = self.delta.state()

    def path(self, folder: str, name: str = "") -> str:
        return f"{self.folder}/{folder}/{name}".rstrip("/")

    def untransformed(self) -> "MergedTable":
        """Its folders hold the whole rows of the versions that have a transform, away from the table's readers."""
        return self._at(f"state/{self.name}/untransformed")

    def whole(self) -> "MergedTable":
        """Where the current version has all its rows and columns."""
        return self.untransformed() if self.state and self.state.current.transform else self._at(self._published)

    def _at(self, folder: str) -> "MergedTable":
        other = copy.copy(self)
        other.folder = folder
        return other

    def delete(self, folder: str) -> None:
        self.store.delete_folder(self.untransformed().path(folder))
        self.store.delete_folder(self.path(folder))

    def manifest(self, version: Version) -> Manifest:
        found = self.store.read_document(self.path(version.folder, _MANIFEST), Manifest)
        if found is None:
            raise LakefeedError(
                f"{self.store.url(self.path(version.folder))} is gone.",
                "Restore it, and never VACUUM a merged table; or `lakefeed reset` the table.",
            )
        return found

    def new_folder(self) -> str:
        return fresh_name("v")

    def write(
        self, folder: str, name: str, parts: Iterable[pa.Table], schema: pa.Schema, key: list[str], int96: bool = False
    ) -> DataFile:
        rows = 0
        # Decimals stay fixed-width bytes, PyArrow's default, since Hive's own reader takes no other form.
        options: dict[str, Any] = {"use_deprecated_int96_timestamps": int96, "store_schema": False}
        options |= {"dictionary_pagesize_limit": 1 << 16, "write_batch_size": 4096}
        options["use_dictionary"] = [column for column in schema.names if column not in (*key[:1], "_ts_ms")]
        options["write_statistics"] = [column for column in schema.names if column not in ("_shard", "_order")]
        with self.store.create(self.path(folder, name)) as sink:
            with pq.ParquetWriter(sink, schema, **options) as writer:
                for part in gathered((part.cast(schema) for part in parts), _ROW_GROUP_BYTES):
                    writer.write_table(part, 2 * ROW_GROUP_ROWS)
                    rows += len(part)
                writer.add_key_value_metadata(_GREGORIAN)
            size = sink.tell()
        return DataFile(name, size, rows, int96=int96, origin=f"{folder}/{name}")

    def write_manifest(self, folder: str, manifest: Manifest) -> None:
        self.store.write_document(self.path(folder, _MANIFEST), manifest)

    def switch(self, state: MergedState, manifest: Manifest) -> None:
        """Shows `state.current` to readers, if no other commit came since the last refresh."""
        now, folder = clock.now_ms(), state.current.folder
        actions = [
            AddAction(f"{folder}/{file.name}", file.size, {}, now, True, json.dumps({"numRecords": file.rows}))
            for file in manifest.files
        ]
        self.delta.commit(state, actions, manifest.schema, [], "overwrite")
        self.state = self.delta.state()

    def save(self, state: MergedState) -> None:
        """Commits a state whose current version is unchanged."""
        self.delta.commit(state, [], self.manifest(state.current).schema, [])
        self.state = self.delta.state()
