"""The keys whose records have stopped ingest, since they do not show which row holds the key now.

Ingest lists them, and `heal` notes when it has read their rows from the source. Each writes a document of its own.
"""

from collections.abc import Sequence

from msgspec import Struct

from lakefeed.errors import TableStopped
from lakefeed.lake import paths
from lakefeed.lake.loads import LoadPlace
from lakefeed.lake.raw import RawTable
from lakefeed.remedies import ReadRowsInDoubt

CLOCK_SKEW_MS = 1000  # Events with no position that come this close to a load are applied on top of it.


class KeyInDoubt(Struct, frozen=True):
    shard: str
    row_key: str  # JSON as in raw, so `mask` has been applied
    schema_id: str
    # Of its record:
    partition: int
    order: bytes
    source_ms: int
    sent_ms: int


class _Listed(Struct):
    offsets: dict[str, dict[int, int]]  # of raw while ingest is stopped; once they move, it has gone on
    cause: str
    keys: list[KeyInDoubt]


class _Read(Struct):
    generation: str  # of the raw table that has the rows
    loads: dict[str, dict[str, tuple[int, bytes]]]  # the time and the order, by shard and key


class KeysInDoubt:
    """The documents as they were when it was made."""

    def __init__(self, raw: RawTable) -> None:
        self._raw = raw
        self._listed = raw.store.read_document(paths.keys_in_doubt(raw.name), _Listed)
        read = raw.store.read_document(paths.keys_read(raw.name), _Read)
        self._loads = read.loads if read and read.generation == raw.state.generation else {}

    def read_ms(self, key: KeyInDoubt) -> int | None:
        """When the key's row was read, by itself or with its whole shard. None unless that replaces its record."""
        shard = self._raw.state.shards.get(key.shard)
        floors = [floor for floor in (shard.floors if shard else ()) if floor.loaded]
        # A record without a position may sort above a scan that came after it. An export replaces records by time.
        times = [floor.source_ms for floor in floors if floor.order > key.order or floor.taken_ms is not None]
        taken_ms, order = self._loads.get(key.shard, {}).get(key.row_key, (0, b""))
        times += [taken_ms] if order > key.order else []
        return min((at for at in times if at > key.sent_ms + CLOCK_SKEW_MS), default=None)

    def unread(self) -> list[KeyInDoubt]:
        if not self._listed or self._listed.offsets != self._raw.state.offsets:
            return []
        return [key for key in self._listed.keys if self.read_ms(key) is None]

    def require_read(self) -> None:
        """Raises for as long as ingest waits for some of the rows."""
        if self._listed and self.unread():
            fix = f"Read the rows from `source` with `lakefeed heal --table {self._raw.name}`."
            raise TableStopped(self._listed.cause, fix, remedy=ReadRowsInDoubt())

    def record_stop(self, cause: str, keys: Sequence[KeyInDoubt]) -> None:
        """`keys` are all those of the batch, read or not."""
        listed = _Listed(self._raw.state.offsets, cause, list(keys))
        if listed != self._listed:
            self._raw.store.write_document(paths.keys_in_doubt(self._raw.name), listed)

    def record_read(self, keys: Sequence[KeyInDoubt], place: LoadPlace) -> None:
        """Call it once the rows are committed. It forgets the reads that are older than every listed record."""
        oldest_ms = min(key.sent_ms for key in [*keys, *(self._listed.keys if self._listed else ())])
        self._loads = {
            shard: {key: at for key, at in own.items() if at[0] > oldest_ms} for shard, own in self._loads.items()
        }
        for key in keys:
            self._loads.setdefault(key.shard, {})[key.row_key] = (place.taken_ms, place.order)
        read = _Read(self._raw.state.generation, self._loads)
        self._raw.store.write_document(paths.keys_read(self._raw.name), read)
