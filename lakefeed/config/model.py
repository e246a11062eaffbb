"""What lakefeed.yaml may hold."""

import re
from collections.abc import Iterable
from datetime import time, timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field, PositiveInt, ValidationInfo, field_validator, model_validator

from lakefeed.config.cassandra import CASSANDRA_SCHEME, CassandraSettings, Poll
from lakefeed.config.catalogs import CatalogList, require_distinct_names
from lakefeed.config.documents import TypedColumns
from lakefeed.config.init import InitSettings
from lakefeed.config.monitor import MonitorSettings
from lakefeed.config.registry import Registry
from lakefeed.config.spark import MetastoreUris, SparkSettings, TrinoSettings
from lakefeed.config.targets import Masking, TargetSettings, Transform
from lakefeed.config.values import Duration, LocalPath, Names, Properties, Section, Size, beside_config
from lakefeed.errors import UsageError
from lakefeed.remedies import NO_OTHER_SOURCE
from lakefeed.storage.schemes import LOCATION_FORMS, OSS_CAUSE, OSS_FIX, is_bucket_url

ModelName = Literal["rows", "cells"]

_MIB = 1 << 20
# The values that these settings of Debezium's can have.
_MODES = {
    "decimal.handling.mode": ("precise", "string", "double"),
    "binary.handling.mode": ("bytes", "base64", "base64-url-safe", "hex"),
    "bigint.unsigned.handling.mode": ("long", "precise"),
    "time.precision.mode": (
        "adaptive",
        "adaptive_time_microseconds",
        "connect",
        "isostring",
        "microseconds",
        "nanoseconds",
    ),
}
_CASSANDRA_MODES = {
    "cdc.output.format": ("legacy", "advanced"),
    "varint.handling.mode": ("long", "string", "precise"),
}


class Connect(Section):
    url: str


class IngestSettings(Section):
    interval: Duration = timedelta(minutes=5)
    batch_size: Size = Size(24 * _MIB)  # of parsed rows, over all tables
    fold_limit: PositiveInt = 200_000  # rows in a day, past which folding waits for `compact`
    max_record_size: Size = Size(64 * _MIB)
    max_dead_letters: PositiveInt = 100  # in a row, past which the table stops


class CompactSettings(Section):
    interval: Duration = timedelta(hours=1)
    keep_versions: Duration = timedelta(hours=2)


class MergeSettings(Section):
    at: time = time(0, 15)
    memory: Size = Size(2048 * _MIB)
    file_rows: PositiveInt = 500_000
    file_size: Size = Size(256 * _MIB)
    temp_dir: LocalPath | None = None

    @field_validator("at", mode="before")
    @classmethod
    def _time_of_day(cls, value: object) -> object:
        return value.zfill(5) if isinstance(value, str) else value


class Table(Section):
    name: str
    topics: Names = []
    primary_key: Names = []
    source: Names = Field([], repr=False)
    heal: bool = False  # `run` and `monitor` mend it from `source`
    live: bool = False  # a typed Delta table is kept up to date after each batch
    snapshot: Literal["required", "none"] = "required"
    resnapshot: Literal["auto", "full", "partial"] = "auto"
    distinct_shards: bool = False  # shards that look like copies of each other are tables of their own
    ddl: LocalPath | None = None
    debezium: Properties = {}
    renames: dict[str, str | None] = {}  # null: the column was dropped, not renamed
    types: dict[str, str] = {}
    backfill: dict[str, str | bool | None] = {}
    never_null: Names = []  # columns that the database declares nullable, and that hold no NULL
    truncate_nanoseconds: bool = False  # outside the key, a time's digits past the microsecond are dropped
    mode: Literal["upsert", "history", "append"] = "upsert"
    engine: Literal["duckdb", "spark"] = "duckdb"
    retain: Duration = timedelta(days=7)
    assume_complete_after: Duration | None = None
    database: str = "default"
    targets: list[TargetSettings] = []
    columns: TypedColumns = {}  # members of a collection's documents
    transform: Transform | None = Field(None, validate_default=True)
    mask: Masking | None = None
    cassandra: CassandraSettings = CassandraSettings()

    @field_validator("name")
    @classmethod
    def _fits_a_path(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w.$-]{0,127}", name):
            raise ValueError("name the table with letters, digits, _, -, $ and . only")
        return name

    @field_validator("topics")
    @classmethod
    def _patterns_compile(cls, topics: list[str]) -> list[str]:
        for topic in topics:
            if topic.startswith("^"):
                try:
                    re.compile(topic)
                except re.error as error:
                    raise ValueError(f"{topic} is not a regular expression: {error}") from None
            elif not re.fullmatch(r"[A-Za-z0-9._-]+", topic):
                raise ValueError(f"{topic!r} is not a topic name; start a regular expression with ^")
        return topics

    @field_validator("source")
    @classmethod
    def _known_databases(cls, urls: list[str], info: ValidationInfo) -> list[str]:
        relational = (info.context or {}).get("source_schemes")
        if relational is None:  # The connectors lie above this package, so only the caller can name them.
            return urls
        starts = [f"{scheme}://" for scheme in (*relational, CASSANDRA_SCHEME)]
        if not all(url.startswith(tuple(starts)) for url in urls):
            raise ValueError(f"start it with {', '.join(starts[:-1])} or {starts[-1]}. {NO_OTHER_SOURCE}")
        return urls

    @field_validator("debezium")
    @classmethod
    def _known_modes(cls, settings: dict[str, str]) -> dict[str, str]:
        for key, value in settings.items():
            if key in _MODES and value.lower() not in _MODES[key]:
                raise ValueError(f"{key} is one of {', '.join(_MODES[key])}")
            if key not in _MODES and (meant := get_close_matches(key, _MODES, 1, 0.9)):
                raise ValueError(f"Debezium has no setting {key}; did you mean {meant[0]}?")
        return {key: value.lower() if key in _MODES else value for key, value in settings.items()}

    @field_validator("transform")
    @classmethod
    def _carries_typed_columns(cls, transform: Transform | None, info: ValidationInfo) -> Transform | None:
        return Transform() if transform is None and info.data.get("columns") else transform

    @model_validator(mode="after")
    def _fits_its_source(self) -> Self:
        if self.model == "cells":
            _refuse_unsupported_for_cells(self)
        if self.heal and not self.source:
            raise ValueError("`heal: true` needs a `source` to read; add one, or set `heal: false` on this table")
        if self.mode == "append" and self.primary_key:
            raise ValueError("`mode: append` is for rows without a key; drop it, or drop `primary_key`")
        if self.mode == "append" and self.targets:
            raise ValueError("a target needs a key for each row; drop `targets`, or set `primary_key` and drop `mode`")
        if self.columns and self.mode == "history":
            raise ValueError("`mode: history` cannot have typed `columns`; put those on a second table of the topic")
        if self.transform and self.mode == "history":
            raise ValueError("`mode: history` would publish what `transform` leaves out; use `mask`, or drop one")
        return self

    @property
    def model(self) -> ModelName:
        """The name of its `TableModel`. The changes of Cassandra and ScyllaDB are cells, and all others whole rows."""
        has_cql_file = self.ddl is not None and self.ddl.suffix == ".cql"
        return "cells" if has_cql_file or any(map(_is_cassandra_url, self.source)) else "rows"

    @property
    def poll(self) -> Poll | None:
        """Its settings if the table is kept up to date by reading its source at intervals."""
        return self.cassandra.poll

    def reads(self, topic: str) -> bool:
        """Whether one of its `topics` is this topic, or a pattern that matches it."""
        return any(re.match(t, topic) if t.startswith("^") else t == topic for t in self.topics)


def model_of_dialect(dialect: str) -> ModelName:
    """The `Table.model` that fits a shard which the lake has stored with this dialect."""
    return "cells" if dialect == "cassandra" else "rows"


def _is_cassandra_url(url: str) -> bool:
    return url.startswith(f"{CASSANDRA_SCHEME}://")


def _refuse_unsupported_for_cells(table: Table) -> None:
    """Raises ValueError for a setting that would be ignored, or give wrong rows, on a Cassandra table."""
    unsupported = {
        "`engine: spark`": table.engine == "spark",
        "`mode: history`": table.mode == "history",
        "`mode: append`": table.mode == "append",
        "`primary_key`": table.primary_key,
        "`types`": table.types,
        "`backfill`": table.backfill,
        "`columns`": table.columns,
        "`mask`": table.mask,
        "a new name in `renames`": any(table.renames.values()),
        "more than one `source`": len(table.source) > 1,
        "a `source` in another database": not all(map(_is_cassandra_url, table.source)),
        "more than one topic": len(table.topics) > 1 or any(topic.startswith("^") for topic in table.topics),
    }
    if given := [name for name, value in unsupported.items() if value]:
        raise ValueError(f"a Cassandra or ScyllaDB table cannot have {' or '.join(given)}")
    if table.cassandra.poll and not table.source:
        raise ValueError("`cassandra.poll` needs a `source`")
    for key, modes in _CASSANDRA_MODES.items():
        if table.debezium.get(key, modes[0]).lower() not in modes:
            raise ValueError(f"{key} is one of {', '.join(modes)}")
    advanced = table.debezium.get("cdc.output.format", "").lower() == "advanced"
    if advanced and table.debezium.get("cdc.include.after", "").lower() != "full":
        raise ValueError(
            "the advanced format tells null from unchanged only with `cdc.include.after: full`; "
            "set that on the connector and under `debezium`"
        )


class Config(Section):
    lake: str
    timezone: str = "UTC"
    kafka: Properties = Field({}, repr=False)
    schema_registry: Registry | None = None
    connect: Connect | None = None
    metastore: MetastoreUris | None = None
    hive_timestamps: Literal["int96", "int64"] = "int96"  # how the metastore's Hive tables hold timestamps
    catalogs: CatalogList = []
    init: InitSettings = InitSettings()
    ingest: IngestSettings = IngestSettings()
    compact: CompactSettings = CompactSettings()
    merge: MergeSettings = MergeSettings()
    monitor: MonitorSettings = MonitorSettings()
    spark: SparkSettings = SparkSettings()
    trino: TrinoSettings = TrinoSettings()
    tables: dict[str, Table]

    @field_validator("lake")
    @classmethod
    def _folder_or_bucket(cls, lake: str, info: ValidationInfo) -> str:
        if is_bucket_url(lake):
            return lake.rstrip("/")
        if lake.startswith("oss://"):
            raise ValueError(f"{OSS_CAUSE} {OSS_FIX}".rstrip("."))
        if "://" in lake.removeprefix("file://") or not lake:
            raise ValueError(f"give {LOCATION_FORMS}")
        return str(beside_config(Path(lake.removeprefix("file://")), info))

    @field_validator("catalogs")
    @classmethod
    def _names_apart(cls, catalogs: CatalogList, info: ValidationInfo) -> CatalogList:
        require_distinct_names(catalogs, info.data.get("metastore"))
        return catalogs

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        try:
            ZoneInfo(zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError("give an IANA zone, such as UTC or Asia/Tokyo") from None
        return zone

    def table(self, name: str) -> Table:
        if name not in self.tables:
            meant = get_close_matches(name, self.tables, 1)
            raise UsageError(
                f"The config has no table {name!r}.", f"Did you mean {meant[0]}?" if meant else "Add it under `tables`."
            )
        return self.tables[name]

    def select(self, names: Iterable[str] | None) -> list[Table]:
        """The tables that `--table` names, or all."""
        chosen = dict.fromkeys(name for given in names or () for name in given.split(","))
        return [self.table(name) for name in chosen or self.tables]
