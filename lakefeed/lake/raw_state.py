"""What a raw table remembers beside its rows. It lands in the same Delta commit as they do.

An "order" is a value of the column `log_order`: bytes that sort as the source made its changes. A "load" is a
snapshot, an export or a repair, whose rows come from the source and not from Kafka. "Source time" is the database's
clock. The fields' stored names are part of the lake's format; `field(name=...)` keeps one that differs from Python's.
"""

import uuid

from msgspec import Struct, field

from lakefeed.config import Table
from lakefeed.connectors import connector_for
from lakefeed.debezium.decoding.shapes import Origin
from lakefeed.debezium.decoding.tombstones import TopicMemory
from lakefeed.debezium.order import Log, order_bytes
from lakefeed.debezium.order.assignment import Loaded
from lakefeed.errors import TableStopped
from lakefeed.remedies import RepairShards


class SchemaSpan(Struct, array_like=True):
    """The orders between which a schema was in use."""

    first: bytes
    last: bytes
    first_ms: int  # the source time of its first row
    ops: str = "cdru"  # the kinds of event that had it; format 1 did not record them


class Floor(Struct, omit_defaults=True):
    """The lowest order that still counts in a shard. A truncate or a load sets it, and all rows below it are gone."""

    order: bytes
    source_ms: int
    loaded: bool = False  # set by a load, not by a truncate
    # An export has no position in the log, only the time at which it was taken. It replaces every event up to then.
    taken_ms: int | None = None
    # The order of the last event that the export replaces.
    last_covered_order: bytes = field(default=b"", name="covers")
    # The order of the first event after those. A fold may rely on that event, so the export never comes to replace it.
    later: bytes | None = None


class ConnectorSnapshot(Struct, omit_defaults=True):
    """A snapshot that Debezium itself sent through the topic."""

    order: bytes  # below all its rows
    source_ms: int
    rows: int = 0
    began: bool = False  # a row marked as its first has come
    ended: bool = False  # a row marked as its last has come
    partial: bool = False  # it came under `resnapshot: partial`, which still holds for it once that setting is gone
    # The connector's time of the latest row that was marked as its last. Only in `mode: append`, and where the
    # connector marks that row in just one of its tables.
    last_sent_ms: int = 0
    whole_at: bytes = b""  # its `order` when all its rows were found to be in raw

    @property
    def is_whole(self) -> bool:
        """In `mode: append` the order moves if the connector begins the snapshot again."""
        return self.whole_at == self.order

    @property
    def may_end_unmarked(self) -> bool:
        """Debezium 1.x marks no table's first or last row, and later ones mark the first table's only row as first."""
        return not self.began or self.rows == 1


class SnapshotEdge(Struct, array_like=True):
    """A row that the connector marked as the first or the last of a full snapshot."""

    sent_ms: int
    is_last: bool
    position: bytes  # that part of its order
    source_ms: int


class Retirement(Struct):
    """What `lakefeed retire` did to a shard."""

    last_order: bytes  # of the shard's rows by then
    at_ms: int
    rows_removed: bool


class Shard(Struct, omit_defaults=True):
    """One source table. Keys and orders compare only within it."""

    source: str | None = None  # connector.database.table, once an event has said so
    topic: str | None = None
    connector: str | None = None
    dialect: str | None = None  # the kind of connector
    database: str | None = None  # only where each of a connector's databases has a log of its own
    flattened: bool = False  # its records are bare rows, without Debezium's envelope
    labels: dict[str, str] = {}  # all that its events have said of their table, as in `Origin`
    guessed: bool = False  # loaded with no shard named, before any event
    schemas: dict[str, SchemaSpan] = {}
    # Only where a database may leave values out of its log: the fields that some update lists as perhaps made up, and
    # those that were seen with a value in an insert or a snapshot. Where it blanks computed columns: in a change.
    listed_fields: list[str] = []
    filled_fields: list[str] = []
    floors: list[Floor] = []
    snapshots: list[ConnectorSnapshot] = []
    # Only where the connector `may_misplace_snapshot`: the latest, and the stamp before the last snapshot row came.
    snapshot_edges: list[SnapshotEdge] = []
    snapshot_stamp: int = 0
    incremental_ms: int = 0  # the source time of the last row of a snapshot that marks no end
    first_loaded_ms: int | None = None
    loaded_ms: int = 0  # when it was last loaded or repaired in full
    # The latest times at which it was loaded or repaired in full.
    full_load_times_ms: list[int] = field(default_factory=list, name="whole_ms")
    repaired: Floor | None = None  # the order and the time of the last repair, though that removes nothing
    expired: bytes = b""  # the greatest order that has left raw
    expired_ms: int = 0  # the latest time of a row that has left raw
    # An event below this order is refused, since it could undo a change, such as a delete, that has left raw.
    delete_horizon: bytes = field(default=b"", name="forgotten")
    retirement: Retirement | None = None
    # The table's shards at the time when this one's topic was taken out of `topics`. None while it is read.
    shards_when_left_out: list[str] | None = field(default=None, name="left_beside")
    compared: bool = False  # a merge has found that it does not repeat another shard's rows
    joined_ms: int = 0  # when `heal` found it in a source that it had seen without it
    # By partition, the epoch and position of the last commit that inserted a row under an unusual spelling of its key.
    last_respelled: dict[int, bytes] = {}

    @property
    def last_order(self) -> bytes:
        return max((span.last for span in self.schemas.values()), default=b"")

    @property
    def first_ms(self) -> int:
        """The source time of its first row."""
        return min((span.first_ms for span in self.schemas.values()), default=0)

    @property
    def last_snapshot(self) -> Floor | None:
        """Of its latest scan or export."""
        return max((floor for floor in self.floors if floor.loaded), key=lambda floor: floor.source_ms, default=None)

    @property
    def last_snapshot_ms(self) -> int:
        return self.last_snapshot.source_ms if self.last_snapshot else 0

    def rests_on_scan_ms(self, cutoff_ms: int | None) -> int | None:
        """The time of its last scan or repair, unless an export or a snapshot of the connector's has replaced that."""
        loaded_ms = max((at for at in self.full_load_times_ms if cutoff_ms is None or at < cutoff_ms), default=None)
        order = self.last_snapshot.order if self.last_snapshot else b""
        is_replaced = any(floor.taken_ms == loaded_ms for floor in self.floors) or any(
            item.order > order and not item.partial for item in self.snapshots
        )
        return None if is_replaced else loaded_ms

    @property
    def is_retired(self) -> bool:
        """A row that comes after its retirement ends that."""
        return self.retirement is not None and self.last_order <= self.retirement.last_order

    def is_removed(self, cutoff_ms: int | None = None) -> bool:
        """True if it was retired, and none of its rows is left as of the cutoff."""
        if not (self.retirement and self.retirement.rows_removed and self.is_retired):
            return False
        return any(f.order > self.last_order and (cutoff_ms is None or f.source_ms < cutoff_ms) for f in self.floors)

    @property
    def log(self) -> str:
        """Its key in `RawState.logs`. The positions of shards that share a log compare."""
        if self._has_log_per_database:
            return f"{self.connector}.{self.database}" if self.connector and self.database else self.topic or ""
        return self.connector or self.topic or ""

    @property
    def stream(self) -> str:
        """Names the tables whose changes are sent in one order, so that an event of one shows how far all have come.

        They are those of its connector, or else of its database, which begins a topic's name after the connector.
        """
        if not self._has_log_per_database:
            return self.captured[0]
        return self.log if self.connector and self.database else (self.topic or "").rsplit(".", 2)[0]

    @property
    def _has_log_per_database(self) -> bool:
        return connector_for(self.dialect).source_block.has_log_per_database

    @property
    def captured(self) -> list[str]:
        """The connector, the database or schema, and the table. A flattened record has only its topic to say so.

        Where a name has both a database and a schema, the middle part is database.schema.
        """
        name, has_both = self.source or self.topic or "", connector_for(self.dialect).names_database_and_schema
        if self.connector and name.startswith(self.connector + "."):
            rest = name.removeprefix(self.connector + ".")
            if self.database and rest.startswith(prefix := f"{self.database}.{self.labels.get('schema')}."):
                return [self.connector, prefix[:-1], rest.removeprefix(prefix)]
            return [self.connector, *(rest.rsplit(".", 1) if has_both else rest.split(".", 1))]
        if has_both and name.count(".") >= 3:
            connector, database, schema, table = name.rsplit(".", 3)
            return [connector, f"{database}.{schema}", table]
        return name.rsplit(".", 2)

    @property
    def listed_name(self) -> str:
        """The table's name in its connector's lists of tables and columns, which leave out a schema's database."""
        *_, container, table = ["", *self.captured]
        if connector_for(self.dialect).names_database_and_schema:
            container = container.rpartition(".")[2]
        return f"{container}.{table}" if container else table

    @property
    def schema_topic(self) -> str | None:
        """The topic of its connector's schema changes, if the connector can have one."""
        if connector_for(self.dialect).announces_schema_changes and len(self.captured) == 3:
            return self.captured[0]
        return None


class OffsetGap(Struct, omit_defaults=True):
    """Records of a partition that can no longer be read."""

    topic: str
    partition: int
    cause: str
    resume: int  # the first offset left
    resume_ms: int  # its time: history taken from then on makes up for the gap
    end: int  # the partition's end offset when the gap was noticed
    noticed_ms: int
    topic_id: str | None = None


def gap_error(table: str, gaps: list[OffsetGap]) -> TableStopped:
    causes = " ".join(list(dict.fromkeys(gap.cause for gap in gaps))[:5])
    return TableStopped(
        causes,
        f"Recover with `lakefeed heal`, `lakefeed snapshot {table}` or `lakefeed verify --repair --table {table}`; "
        f"if the topic holds a full snapshot, `lakefeed reset --table {table}` reads it anew.",
        remedy=RepairShards(explained=True),
    )


class DeadLetterFile(Struct):
    """A file of dead letters."""

    name: str
    causes: dict[str, int]  # how many records have each
    offsets: dict[str, dict[int, int]]  # the least, by topic and partition


class WrittenUnder(Struct, omit_defaults=True):
    """The settings that raw's rows depend on. Each schema has its own key, and each shard its topic."""

    timezone: str  # a fold never joins changes across this zone's midnight
    timezone_stamp: int = 0  # the files with a later stamp were written under this zone
    former_zones: dict[str, tuple[int, int]] = {}  # the source times between which each zone's days were folded
    history: bool = False  # `mode: history`, which stays until `lakefeed drop --history` or a reset
    append: bool = False  # `mode: append`: its rows have no key
    retain_ms: int = 0  # the last that the config gave
    configured_keys: list[list[str]] = []  # each `primary_key` that rows were written under, sorted
    unfolded_stamp: int | None = None  # rows after it are not folded, since a `primary_key` may prove not to be unique
    unchecked_schemas: list[str] = []  # of format 1, which folded rows under any key

    @property
    def folds(self) -> bool:
        """True if a fold may remove the rows that later ones replace."""
        return not (self.history or self.append) and self.unfolded_stamp is None


class RawState(Struct, omit_defaults=True):
    """Stored in each of the raw table's Delta commits."""

    generation: str = field(default_factory=lambda: uuid.uuid4().hex)  # changes with a reset
    stamp: int = 0  # rises with each commit that adds rows; about the time in milliseconds
    offsets: dict[str, dict[int, int]] = {}  # the next to read, by topic and partition
    # The offset and the leader epoch of the last record read, by topic and partition.
    leader_epochs: dict[str, dict[int, tuple[int, int]]] = {}
    topic_ids: dict[str, str] = {}
    topic_memory: dict[str, TopicMemory] = {}
    missing_start: list[str] = []  # topics whose beginning was gone at the first read
    retained_ms: dict[str, int] = {}  # for each of those, the time from which all its records were left
    first_read_ms: int = 0
    gaps: list[OffsetGap] = []
    # The spans of source time in which changes are missing, for the gaps that ingest has since stepped over.
    lost_intervals: list[tuple[int, int]] = field(default_factory=list, name="blind")
    scans: list[tuple[int, int]] = []  # when the latest scans and repairs began and ended
    shards: dict[str, Shard] = {}
    logs: dict[str, Log] = {}
    partial: bool = False  # some rows are not full images
    dead: list[DeadLetterFile] = []  # the dead letters
    dead_in_a_row: int = 0  # how many unusable records have come in a row
    events: int = 0  # all that were ever committed, less those that an erasure took out of raw
    ingested_ms: int = 0
    compacted_ms: int = 0
    folded_stamp: int = 0  # days with no later file need no fold
    expired_stamp: int = 0  # no row with a later stamp has expired
    swept_ms: int = 0  # files from before then that no commit named may have been deleted
    purges: int = 0  # rises when an erasure is about to delete all files that no commit names
    erased_keys: str = ""  # the name of the index of that record, which a reset keeps
    applied_mask: dict[str, str] = {}  # as `Mask.hows`, of the last `erase --apply-mask`
    written_under: WrittenUnder | None = None  # None until the first batch, and in format 1

    @property
    def active_shards(self) -> dict[str, Shard]:
        return {name: shard for name, shard in self.shards.items() if not shard.is_retired}

    @property
    def schema_ids(self) -> list[str]:
        return sorted({id for shard in self.shards.values() for id in shard.schemas})

    @property
    def dead_letters(self) -> int:
        return sum(sum(file.causes.values()) for file in self.dead)

    @property
    def source_ms(self) -> int:
        return max((log.source_ms for log in self.logs.values()), default=0)

    def offset(self, topic: str, partition: int) -> int | None:
        return self.offsets.get(topic, {}).get(partition)

    def loaded_ms(self, topic: str) -> int:
        """When every shard of a topic had last been loaded. Retiring the last of them settles its losses too."""
        own = [shard for shard in self.shards.values() if shard.topic in (topic, None)]
        if active := [shard for shard in own if not shard.is_retired]:
            return min(shard.loaded_ms for shard in active)
        return max((shard.retirement.at_ms for shard in own if shard.retirement), default=0)

    def is_retired(self, topic: str) -> bool:
        own = [shard for shard in self.shards.values() if shard.topic == topic]
        return bool(own) and all(shard.is_retired for shard in own)

    def is_left_out(self, table: Table, shard: Shard) -> bool:
        """True if the shard's topic was read once, and the config no longer names it."""
        return shard.topic is not None and shard.topic in self.offsets and not table.reads(shard.topic)

    def concurrent_shards(self, shard: Shard) -> list[str]:
        """The shards that were there while this one's topic was read."""
        if shard.shards_when_left_out is not None:
            return shard.shards_when_left_out
        # Format 1 may have read its successor already, which then began after its last event.
        last_ms = self.newest_ms(shard) if self.written_under is None else None
        return [name for name, other in self.shards.items() if last_ms is None or other.first_ms <= last_ms]

    def newest_ms(self, shard: Shard) -> int:
        """The source time of the shard's last snapshot, or of its connector's last change to the table."""
        streamed_ms = self.logs[shard.log].source_ms if shard.log in self.logs else 0
        return max([streamed_ms, shard.first_ms, shard.incremental_ms, *(item.source_ms for item in shard.snapshots)])

    def open_gaps(self) -> list[OffsetGap]:
        """Those that no load has made up for."""
        return [gap for gap in self.gaps if self.loaded_ms(gap.topic) < gap.resume_ms]

    def all_lost_intervals(self) -> list[tuple[int, int]]:
        """For each gap, the source time of the last change before it, and that of the load that made up for it."""

        def last_read_ms(gap: OffsetGap) -> int:
            cursors = (log.cursors.get(f"{gap.topic}/{gap.partition}") for log in self.logs.values())
            return min((cursor.time for cursor in cursors if cursor), default=0)

        return sorted({*self.lost_intervals, *((last_read_ms(gap), self.loaded_ms(gap.topic)) for gap in self.gaps)})

    def note_rows_unknown(self, since_ms: int, until_ms: int) -> None:
        """For a record that ingest steps over, because a load at `until_ms` holds whatever it did."""
        earlier = [span for span in self.lost_intervals if span[1] == until_ms]
        others = [span for span in self.lost_intervals if span not in earlier]
        self.lost_intervals = [*others, min([*earlier, (since_ms, until_ms)])]

    def lost_interval_at(self, cutoff_ms: int) -> tuple[int, int] | None:
        """The span of missing changes in which the cutoff lies. The rows as of then are not known."""
        return next((span for span in self.all_lost_intervals() if span[0] < cutoff_ms <= span[1]), None)

    def last_load(self, log_name: str) -> list[Loaded]:
        """The highest of the log's scans and repairs. An export is left out, since it has no position of its own."""
        shards = [shard for shard in self.shards.values() if shard.log == log_name]
        scans = [floor for shard in shards for floor in shard.floors if floor.loaded and floor.taken_ms is None]
        repairs = [shard.repaired for shard in shards if shard.repaired]
        last = max(scans + repairs, key=lambda floor: floor.order, default=None)
        return [Loaded(order_bytes.place_of(last.order), last.source_ms)] if last else []

    def scan_across(self, cutoff_ms: int) -> tuple[int, int] | None:
        """The start and end of a scan that was under way at the cutoff.

        Its rows count from when it began, but some were read after the cutoff and may show later changes.
        """
        return next((span for span in self.scans if span[0] < cutoff_ms <= span[1]), None)

    def shard_of(self, origin: Origin) -> str:
        """The name of an event's shard. Adds the shard if it is new, and notes what the event says of it."""
        name = self._find_shard(origin) or origin.name or origin.topic
        shard = self.shards.setdefault(name, Shard())
        former = shard.log
        shard.source = shard.source or origin.name
        shard.topic, shard.flattened = origin.topic, origin.flattened
        shard.connector = shard.connector or origin.connector
        shard.dialect = shard.dialect or origin.dialect
        shard.database = shard.database or origin.database
        if former != shard.log and former in self.logs:
            self.logs.setdefault(shard.log, Log()).inherit(self.logs[former])
            if all(other.log != former for other in self.shards.values()):
                del self.logs[former]
        return name

    def _find_shard(self, origin: Origin) -> str | None:
        if origin.name in self.shards:
            return origin.name
        for name, shard in self.shards.items():
            if shard.source == origin.name if origin.name else shard.topic == origin.topic:
                return name
        # A load or a flattened record may have added it under an incomplete name.
        for name, shard in self.shards.items():
            named = name == origin.topic or f".{origin.name or origin.topic}".endswith(f".{name}")
            if shard.source is None and (named or (shard.guessed and shard.topic is None)):
                return name
        return None
