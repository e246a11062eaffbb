"""What the monitor keeps in the lake between rounds and across restarts."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from lakefeed.lake.store import Store
from lakefeed.monitor.findings import Finding

Offsets = dict[str, dict[int, int]]


class ChartSample(Struct, array_like=True):
    at_ms: int
    events: int  # ever committed
    lag: int | None


class Ends(Struct):
    """Where a table's partitions ended at one moment."""

    offsets: Offsets
    at_ms: int


class RecordMark(Struct):
    """A record that was the newest of its partition."""

    topic: str
    partition: int
    offset: int
    row_key: str
    position: bytes  # the part of its order that holds the log position
    source_ms: int
    noted_ms: int


class SuspectIds(Struct):
    """Ids whose count in one shard differed from the source's at one moment."""

    counts: dict[int, tuple[int, int]]  # in the source and in the lake
    noted_ms: int
    source_ms: int  # by the database's clock
    stamp: int  # of raw, read before the source
    basis: str  # the shard's last truncate, load or repair
    ends: Ends | None = None  # sampled once the connector had passed `source_ms`
    lost: bool = False


class ShardMemory(Struct, omit_defaults=True):
    column: str | None = None  # that the ids are values of; None if the table is counted as a whole
    suspects: dict[str, list[SuspectIds]] = {}  # by probe
    ran_ms: dict[str, int] = {}
    counted_to: int | None = None  # ids above it are new, and are counted first
    cursor: int | None = None  # where the walk over the older ids goes on


class TableMemory(Struct, omit_defaults=True):
    first_seen_ms: int = 0
    filled_ms: int = 0  # when it was first seen to have rows
    generation: str = ""  # of the raw table that the marks are for
    ran_ms: dict[str, int] = {}  # by probe
    findings: dict[str, list[Finding]] = {}  # by the check that keeps them up to date
    samples: list[ChartSample] = []
    unread: list[Ends] = []  # that ingest has not reached, oldest first
    marks: list[RecordMark] = []
    marked: Offsets = {}  # the ends at which marks were last taken
    shards: dict[str, ShardMemory] = {}

    @property
    def open_findings(self) -> list[Finding]:
        return [finding for findings in self.findings.values() for finding in findings]


class Announced(Struct):
    """An incident that a webhook was told of."""

    title: str
    findings: list[Finding]


class MonitorMemory(Struct, omit_defaults=True):
    checked_ms: int = 0
    announced: dict[str, dict[str, Announced]] = {}  # by a digest of the webhook's URL, then by incident


_MONITOR = "monitor.json"

Memory = TypeVar("Memory", TableMemory, MonitorMemory)


def read_table_memory(store: Store, table: str) -> TableMemory:
    return _read(store, f"state/{table}/{_MONITOR}", TableMemory)


def write_table_memory(store: Store, table: str, memory: TableMemory) -> None:
    store.write_document(f"state/{table}/{_MONITOR}", memory)


def read_monitor_memory(store: Store) -> MonitorMemory:
    return _read(store, _MONITOR, MonitorMemory)


def write_monitor_memory(store: Store, memory: MonitorMemory) -> None:
    store.write_document(_MONITOR, memory)


def _read(store: Store, path: str, type: type[Memory]) -> Memory:
    """A damaged note is started anew: all that it held can be found again."""
    try:
        return msgspec.json.decode(store.read(path) or b"{}", type=type)
    except msgspec.DecodeError:
        return type()
