"""`Catalog`, a place where query engines look tables up, and `Catalogs`, all those of a config."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import ClassVar

from lakefeed.config import Table
from lakefeed.errors import LakefeedError
from lakefeed.lake.store import Store
from lakefeed.table.model import TableModel


def location_of(store: Store, path: str) -> str:
    """The path as a catalog outside Hadoop spells it. Some refuse `s3a://`, and some respell `file:/`."""
    return re.sub(r"^file:/+", "file:///", re.sub(r"^s3a:", "s3:", store.hadoop_url(path)))


class Catalog(ABC):
    """Holds entries that point at a table's files. The lake is the truth, and a catalog only follows it.

    Every catalog keeps these rules, and tests/real/catalogs/test_contract.py checks them.

    1. There is no moment without a table. An entry is altered in place, never dropped and created again.
    2. It alters and drops only the entries that lakefeed made for this table of this lake. What people have added to
       those, such as comments, stays.
    3. It never deletes data files, and `pinned_locations` names each version that an entry still points at.
    4. Any process may call any method at any time, and again. An older state never replaces a newer.
    5. If it cannot be reached, it raises `Unavailable`. The next `sync` catches up with all that was missed.

    Creating a catalog neither connects nor imports its driver. Each method connects for itself, and may block.
    """

    setting: ClassVar[str]  # the key of the config that turns it on
    label: ClassVar[str]  # for messages, such as "the metastore"

    @abstractmethod
    def check(self) -> None:
        """Raises, with the cause and the fix, unless the catalog answers. It changes nothing."""

    @abstractmethod
    def sync(self, store: Store, table: Table, model: TableModel, *, may_write_files: bool = True) -> None:
        """Makes the table's entries equal to what the lake holds now.

        An entry that cannot be made does not hold up the others: its error is raised after they are made. Some
        catalogs need copies of a version's files. Ingest has no time for that and passes `may_write_files=False`,
        which leaves an entry as it is until its copies exist.
        """

    @abstractmethod
    def pinned_locations(self, store: Store, table: Table) -> set[str]:
        """The `Store.url` of each version's folder that an entry points into. Compaction must not delete these."""

    @abstractmethod
    def drop(self, store: Store, table: Table) -> list[str]:
        """Removes all the table's entries and returns their names. Only `table.name` can be relied on, since a table
        may be dropped after it has left the config.
        """

    @abstractmethod
    def drop_history(self, store: Store, table: Table) -> None:
        """Removes the entry of the table's type 2 history, if it has one."""

    def follow_erasure(self, store: Store, table: Table, layer: str) -> None:  # noqa: B027 (most name no single file)
        """For a catalog that holds each file's size. An erasure calls it once the layer's current version has new
        files, and before it replaces the old ones under their own names.
        """


class Catalogs:
    """All the catalogs of one lake, which may be none. See `Catalog` for the methods.

    A catalog that fails does not hold up the others. The first error is raised once each has had its turn.
    """

    def __init__(self, catalogs: Sequence[Catalog], store: Store) -> None:
        self._catalogs, self._store = catalogs, store

    def sync(self, table: Table, model: TableModel, *, may_write_files: bool = True) -> None:
        self._on_each(lambda catalog: catalog.sync(self._store, table, model, may_write_files=may_write_files))

    def sync_published(self, table: Table, model: TableModel) -> None:
        """`sync` after a merge or a rollback. Its error says that the Delta table was published all the same."""

        def sync(catalog: Catalog) -> None:
            try:
                catalog.sync(self._store, table, model)
            except LakefeedError as error:
                cause = f"The Delta table is published, but not all of its entries in {catalog.label}. {error.cause}"
                raise type(error)(cause, f"{error.fix} The next merge or compaction catches up.".strip()) from None

        self._on_each(sync)

    def pinned_locations(self, table: Table) -> set[str]:
        """Raises if any catalog cannot answer, because no version is then known to be free."""
        return {location for catalog in self._catalogs for location in catalog.pinned_locations(self._store, table)}

    def drop(self, table: Table) -> dict[str, list[str]]:
        """Returns the names of the removed entries, by the label of each catalog that had any."""
        removed: dict[str, list[str]] = {}

        def drop(catalog: Catalog) -> None:
            if names := catalog.drop(self._store, table):
                removed.setdefault(catalog.label, []).extend(names)

        self._on_each(drop)
        return removed

    def drop_history(self, table: Table) -> None:
        self._on_each(lambda catalog: catalog.drop_history(self._store, table))

    def follow_erasure(self, table: Table, layer: str) -> None:
        """An erasure does not depend on a catalog. It syncs again at its end, and reports a failure then."""
        with suppress(LakefeedError):
            self._on_each(lambda catalog: catalog.follow_erasure(self._store, table, layer))

    def _on_each(self, action: Callable[[Catalog], None]) -> None:
        errors = []
        for catalog in self._catalogs:
            try:
                action(catalog)
            except LakefeedError as error:
                errors.append(error)
        if errors:
            raise errors[0]
