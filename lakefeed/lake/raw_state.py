"""What a raw table remembers beside its rows. It lands in the same Delta commit as they do."""

import uuid

from msgspec import Struct, field

from lakefeed.debezium.order import Log
from lakefeed.debezium.shapes import Origin
from lakefeed.errors import TableStopped


class Span(Struct, array_like=True):
    """The orders between which a schema was in use."""

    first: bytes
    last: bytes
    first_ms: int  # source time


class Floor(Struct, omit_defaults=True):
    """A truncate or a load: the shard's rows below `order` are gone."""

    order: bytes
    source_ms: int
    loaded: bool = False
    taken_ms: int | None = None  # of an export, which covers every event stamped up to then
    covers: bytes = b""  # the last such event
    later: bytes | None = None  # the first event above `covers`, which never passes it: a fold may rely on that event


class ConnectorSnapshot(Struct, omit_defaults=True):
    order: bytes  # below all its rows
    source_ms: int
    rows: int = 0
    began: bool = False
    ended: bool = False

    @property
    def may_end_unmarked(self) -> bool:
        """Debezium 1.x marks no table's first or last row, and later ones mark the first table's only row as first."""
        return not self.began or self.rows == 1


class Shard(Struct, omit_defaults=True):
    """One source table. Keys and orders compare only within it."""

    source: str | None = None  # connector.database.table, once an event has said so
    topic: str | None = None
    connector: str | None = None
    dialect: str | None = None
    flattened: bool = False
    guessed: bool = False  # loaded with no shard named, before any event
    schemas: dict[str, Span] = {}
    floors: list[Floor] = []
    snapshots: list[ConnectorSnapshot] = []
    incremental_ms: int = 0  # the source time of the last row of a snapshot that marks no end
    first_loaded_ms: int | None = None
    loaded_ms: int = 0  # when it was last loaded or repaired in full
    expired: bytes = b""  # the greatest order that has left raw
    expired_ms: int = 0
    forgotten: bytes = b""  # events below this could undo a change that has left raw

    @property
    def log(self) -> str:
        return self.connector or self.topic or ""

    @property
    def captured(self) -> list[str]:
        """The connector, the database or schema, and the table. A flattened record has only its topic to say so."""
        name = self.source or self.topic or ""
        if self.connector and name.startswith(self.connector + "."):
            return [self.connector, *name.removeprefix(self.connector + ".").split(".", 1)]
        return name.rsplit(".", 2)

    @property
    def schema_topic(self) -> str | None:
        return self.captured[0] if self.dialect != "postgres" and len(self.captured) == 3 else None


class Gap(Struct, omit_defaults=True):
    """Records of a partition that can no longer be read."""

    topic: str
    partition: int
    cause: str
    resume: int  # the first offset left
    resume_ms: int  # its time: history taken from then on makes up for the gap
    end: int
    noticed_ms: int
    topic_id: str | None = None


def gap_error(table: str, gaps: list[Gap]) -> TableStopped:
    causes = " ".join(list(dict.fromkeys(gap.cause for gap in gaps))[:5])
    return TableStopped(
        causes,
        f"Recover with `lakefeed snapshot {table}` or `lakefeed verify --repair --table {table}`; if the topic holds "
        f"a full snapshot, `lakefeed reset --table {table}` reads it anew.",
    )


class DeadFile(Struct):
    name: str
    causes: dict[str, int]
    offsets: dict[str, dict[int, int]]  # the least, by topic and partition


class RawState(Struct, omit_defaults=True):
    generation: str = field(default_factory=lambda: uuid.uuid4().hex)  # changes with a reset
    stamp: int = 0  # rises with each commit that adds rows; about the time in milliseconds
    offsets: dict[str, dict[int, int]] = {}  # the next to read, by topic and partition
    leader_epochs: dict[str, dict[int, int]] = {}  # of the last record read, by topic and partition
    topic_ids: dict[str, str] = {}
    missing_start: list[str] = []  # topics whose beginning was gone at the first read
    retained_ms: dict[str, int] = {}  # for each of those, the time from which all its records were left
    first_read_ms: int = 0
    gaps: list[Gap] = []
    blind: list[tuple[int, int]] = []  # `blind_spans` of the gaps that were stepped over
    shards: dict[str, Shard] = {}
    logs: dict[str, Log] = {}
    partial: bool = False  # some rows are not full images
    dead: list[DeadFile] = []
    dead_in_a_row: int = 0
    events: int = 0
    ingested_ms: int = 0
    compacted_ms: int = 0
    folded_stamp: int = 0  # days with no later file need no fold
    swept_ms: int = 0  # files from before then that no commit named may have been deleted

    @property
    def dead_letters(self) -> int:
        return sum(sum(file.causes.values()) for file in self.dead)

    @property
    def source_ms(self) -> int:
        return max((log.source_ms for log in self.logs.values()), default=0)

    def offset(self, topic: str, partition: int) -> int | None:
        return self.offsets.get(topic, {}).get(partition)

    def loaded_ms(self, topic: str) -> int:
        """When every shard of a topic had last been loaded."""
        return min((shard.loaded_ms for shard in self.shards.values() if shard.topic in (topic, None)), default=0)

    def open_gaps(self) -> list[Gap]:
        return [gap for gap in self.gaps if self.loaded_ms(gap.topic) < gap.resume_ms]

    def blind_spans(self) -> list[tuple[int, int]]:
        """For each gap, the source time of the last change before it, and that of the load that made up for it."""

        def last_read_ms(gap: Gap) -> int:
            cursors = (log.cursors.get(f"{gap.topic}/{gap.partition}") for log in self.logs.values())
            return min((cursor.time for cursor in cursors if cursor), default=0)

        return sorted({*self.blind, *((last_read_ms(gap), self.loaded_ms(gap.topic)) for gap in self.gaps)})

    def blind_at(self, cutoff_ms: int) -> tuple[int, int] | None:
        return next((span for span in self.blind_spans() if span[0] < cutoff_ms <= span[1]), None)

    def shard_of(self, origin: Origin) -> str:
        """The name of an event's shard, which it joins or founds."""
        name = self._find_shard(origin) or origin.name or origin.topic
        shard = self.shards.setdefault(name, Shard())
        former = shard.log
        shard.source = shard.source or origin.name
        shard.topic, shard.flattened = origin.topic, origin.flattened
        shard.connector = shard.connector or origin.connector
        shard.dialect = shard.dialect or origin.dialect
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
        # A load or a flattened record may have founded it under what little was known.
        for name, shard in self.shards.items():
            named = name == origin.topic or f".{origin.name or origin.topic}".endswith(f".{name}")
            if shard.source is None and (named or (shard.guessed and shard.topic is None)):
                return name
        return None
