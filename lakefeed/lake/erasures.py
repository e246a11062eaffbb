"""What the lake records of a table's erasures, and the fence that keeps other writers away from one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

from lakefeed.errors import Conflict, NotReady
from lakefeed.lake import paths
from lakefeed.lake.store import Store

Purpose = Literal["erase", "mask"]


class LateMask(Struct, omit_defaults=True):
    """A mask that is applied to what is stored. Names are in lower case, and each has its `Mask.how`."""

    configured: dict[str, str]
    fields: dict[str, str]  # the source's names: those, and the former ones of the same columns
    columns: dict[str, str] = {}  # the names under which they are or were published
    present_names: dict[str, str] = {}  # of the former ones
    earlier: dict[str, list[str]] = {}  # by any of those names, the hashes that some rows of raw had already
    documents: list[str] = []  # the published names of a column of documents; `fields` are then paths in those
    flattened: bool = False  # some of those documents came in flattened records
    hashes_key: bool = False
    changes_transform: bool = False  # The table's `transform` reads a column that is newly hashed.


class LastErasure(Struct, omit_defaults=True):
    """It is stored before anything is removed. It holds the keys until it has finished, and never the condition."""

    id: str
    started_ms: int
    purpose: Purpose = "erase"
    finished: bool = False
    remove_trace: bool = False
    key_rows: bytes = b""  # as an Arrow stream; there are none if only the feed's trace is to go
    keys: int = 0  # of them, those that the lake held
    counts: dict[str, int] = {}  # by place, what it held at the start
    notes: list[str] = []
    mask: LateMask | None = None


class Trace(Struct, frozen=True):
    """Deletes in a change feed that hold only the key of an erased row."""

    place: str
    rows: int
    expires_ms: int  # The first `compact` from then on removes them.


class Receipt(Struct):
    """The proof of one erasure. It holds no values."""

    id: str
    table: str
    started_ms: int
    finished_ms: int
    keys: int  # that the lake held
    counts: dict[str, int]  # by place, the rows or notes that were removed
    traces: list[Trace] = []  # all that the feeds held at its end, those of earlier erasures too
    traces_removed_ms: int | None = None
    notes: list[str] = []
    masked: dict[str, str] = {}  # of `--apply-mask`: by column, "drop" or the hash's algorithm


def last_erasure(store: Store, table: str) -> LastErasure | None:
    return store.read_document(paths.last_erasure(table), LastErasure)


def unfinished_erasure(store: Store, table: str) -> LastErasure | None:
    last = last_erasure(store, table)
    return last if last and not last.finished else None


def receipts(store: Store, table: str) -> list[Receipt]:
    """Oldest first."""
    return store.read_documents(paths.erasure_receipts(table), Receipt)


class ErasureUnfinished(NotReady):
    def __init__(self, table: str) -> None:
        super().__init__(
            f"An erasure of {table} has not finished.",
            f"Wait for it, or finish one that was cut short with `lakefeed erase {table}`.",
        )


def require_no_running_erasure(store: Store, table: str) -> None:
    """For `drop`, which only deletes. It may follow an erasure that was cut short, or that is stuck."""
    if unfinished_erasure(store, table) and store.storage.is_locked(paths.erase_folder(table)):
        raise ErasureUnfinished(table)


class ErasureFence:
    """For a job that copies or rewrites a table's rows. Making one raises `ErasureUnfinished` during an erasure.

    Make it before reading the table's state, and call `require_no_erasure_since` before each attempt to commit, after
    reading the version that the commit builds on. An erasure that begins later than that call commits to each Delta
    table before it looks at the files, so one of the two commits fails and is made again on top of the other.
    """

    def __init__(self, store: Store, table: str) -> None:
        self._store, self._table = store, table
        self._last = last_erasure(store, table)
        if self._last and not self._last.finished:
            raise ErasureUnfinished(table)

    def require_no_erasure_since(self) -> None:
        """If this raises, the caller must delete the files that it has written, since they may hold erased rows."""
        last = last_erasure(self._store, self._table)
        if last and not last.finished:
            raise ErasureUnfinished(self._table)
        if last != self._last:
            raise Conflict(f"Rows of {self._table} were erased meanwhile.", "Try again.")

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        """A job fails in many ways when an erasure takes away the files that it reads. The erasure is the cause."""
        try:
            yield
        except Exception:
            self.require_no_erasure_since()
            raise
