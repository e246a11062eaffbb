"""What `heal` did to a table and why, for `status`, the webhooks, and the next `heal`."""

from typing import Literal

from msgspec import Struct

from lakefeed.lake import paths
from lakefeed.lake.store import Store

_KEPT_ENTRIES = 100

Action = Literal["load", "repair", "remove", "read_rows", "answer", "dismiss", "none"]
# running: under way, or killed. failed: it is tried again at `retry_ms`. left: only a person can settle it.
HealState = Literal["planned", "running", "healed", "failed", "left"]


class HealEntry(Struct):
    """One remedy, or one cause that is left to a person. It holds no value of a row."""

    table: str
    state: HealState
    action: Action
    cause: str  # why
    done: str = ""  # what, as a sentence
    shards: list[str] = []
    rows_read: int = 0  # that the source sent
    rows_compared: int = 0  # that the source only summed up
    rows_changed: int = 0
    started_ms: int = 0  # with `table`, it identifies the entry
    finished_ms: int = 0
    problem: str = ""  # why it failed, or is left
    fix: str = ""  # what a person does about that
    attempts: int = 0  # in a row that did not succeed
    retry_ms: int = 0


class HealJournal:
    """Only the process that holds the table's heal lock writes it."""

    def __init__(self, store: Store, table: str) -> None:
        self._store, self._path = store, paths.heal_journal(table)

    def entries(self) -> list[HealEntry]:
        """Oldest first."""
        return self._store.read_document(self._path, list[HealEntry]) or []

    def record(self, entry: HealEntry) -> None:
        """Adds the entry, or replaces the one that began at the same time."""
        others = [known for known in self.entries() if known.started_ms != entry.started_ms]
        for known in others:
            if known.state == "running":
                known.state, known.finished_ms = "failed", entry.started_ms
                known.problem = "It was interrupted, and then another cause came first."
        self._store.write_document(self._path, [*others, entry][-_KEPT_ENTRIES:])
