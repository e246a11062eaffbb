"""A connector's schema changes, kept in the lake since Kafka's retention would take them."""

from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from lakefeed.debezium.schema_changes import SchemaChange
from lakefeed.lake.store import Store


class SchemaTopicProgress(Struct):
    offsets: dict[int, int] = {}
    topic_id: str | None = None
    leader_epochs: dict[int, tuple[int, int]] = {}  # as in `RawState`


class Loss(Struct):
    """Records that went before they were read. A TRUNCATE may have been among them."""

    cause: str
    resume_ms: int  # a load from then on makes up for them
    noticed_ms: int


class SchemaHistory:
    def __init__(self, store: Store, connector: str) -> None:
        self._store, self._folder = store, f"connectors/{_safe(connector)}"

    def progress(self) -> SchemaTopicProgress:
        return self._store.read_document(f"{self._folder}/progress.json", SchemaTopicProgress) or SchemaTopicProgress()

    def save_progress(self, progress: SchemaTopicProgress) -> None:
        self._store.write_document(f"{self._folder}/progress.json", progress)

    def add_loss(self, loss: Loss) -> None:
        """Apart from the progress, which another replica may overwrite."""
        self._store.write_document(f"{self._folder}/losses/{loss.resume_ms:015}.json", loss)

    def losses(self) -> list[Loss]:
        paths = [entry.path for entry in self._store.list(f"{self._folder}/losses")]
        losses = (self._store.read_document(path, Loss) for path in paths if path.endswith(".json"))
        return [loss for loss in losses if loss]

    def add(self, change: SchemaChange) -> None:
        """Named by its place in the log, so that any number of replicas and replays write one file.

        A connector that repeats the statement stamps it anew. The order needs the first stamp and the last.
        """
        name = f"{change.source_ms:015}-{change.position:020}-{change.action}.json"
        path = f"{self._folder}/{_safe(change.table)}/{name}"
        if known := self._store.read_document(path, SchemaChange):
            stamps = known.stamped_ms, change.stamped_ms
            change = replace(change, stamped_ms=min(stamps), repeated_ms=max(known.repeated_ms, *stamps))
        self._store.write_document(path, change)

    def of(self, table: str) -> list[SchemaChange]:
        """The changes of a database.table, and the drops of its whole database."""
        names = dict.fromkeys([table.partition(".")[0], table])
        paths = [entry.path for name in names for entry in self._store.list(f"{self._folder}/{_safe(name)}")]
        changes = (self._store.read_document(path, SchemaChange) for path in paths if path.endswith(".json"))
        return [change for change in changes if change]


def _safe(name: str) -> str:
    return "_" + quote(name, safe="")[:240]
