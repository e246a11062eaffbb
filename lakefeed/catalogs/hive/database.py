"""`MetastoreDatabase`: the rules for changing entries, which hold for a Thrift metastore and for Glue alike.

Each entry that lakefeed makes has its owner, the URL of the merged table, in the property `lakefeed.source`. Only
entries with that owner are ever altered or dropped.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Self

from lakefeed.catalogs.hive.entries import TABLE_TYPE, MetastoreEntry
from lakefeed.errors import LakefeedError

CHANGED = "lakefeed.changed"
_OWNER = "lakefeed.source"
# Properties that describe the old files or columns.
_STALE_PROPERTIES = (
    "spark.sql.statistics.",
    "spark.sql.sources.",
    "view.",
    "COLUMN_STATS_ACCURATE",
    "rawDataSize",
    "transient_lastDdlTime",
    TABLE_TYPE,
)


class MetastoreDatabase(ABC):
    """One database, as one owner uses it. `stored` is always a table or a partition in the server's own form."""

    title: ClassVar[str]  # to start a message, such as "The metastore"
    lists_delta_columns: ClassVar[bool] = False  # for engines that do not take them from the log alone

    def __init__(self, client: Any, database: str, owner: str) -> None:
        self._client, self._database, self._owner = client, database, owner

    @abstractmethod
    def get(self, name: str) -> Any:
        """The entry, whoever made it, or None."""

    @abstractmethod
    def names(self, prefix: str) -> list[str]: ...

    @abstractmethod
    def partitions(self, name: str) -> list[Any]: ...

    @abstractmethod
    def as_entry(self, stored: Any) -> MetastoreEntry:
        """The name, columns, location, properties, partition keys and view texts of a stored table or partition."""

    @abstractmethod
    def put_if_it_fits(self, view: MetastoreEntry, stored: Any) -> bool:
        """As `put`, but False if the server has no room for the view's text."""

    @abstractmethod
    def _databases(self) -> Iterable[str]:
        """All in which the owner may have entries."""

    @abstractmethod
    def _create(self, entry: MetastoreEntry) -> None:
        """Creates the database too, if it is missing."""

    @abstractmethod
    def _alter(self, entry: MetastoreEntry, stored: Any) -> None: ...

    @abstractmethod
    def _delete(self, name: str) -> None: ...

    @abstractmethod
    def _change_partitions(
        self, name: str, new: list[MetastoreEntry], moved: list[MetastoreEntry], gone: list[str]
    ) -> None: ...

    def properties(self, stored: Any) -> dict[str, str]:
        return {} if stored is None else self.as_entry(stored).properties

    def owns(self, stored: Any) -> bool:
        return self.properties(stored).get(_OWNER) == self._owner and not self._is_iceberg(stored)

    def changed_at(self, stored: Any) -> float:
        """When lakefeed last wrote the entry, in seconds since 1970."""
        return int(self.properties(stored).get(CHANGED, 0)) / 1e9

    def locations(self, name: str) -> list[str]:
        """Of the entry, whoever made it, and of its partitions."""
        if (stored := self.get(name)) is None:
            return []
        partitions = self.partitions(name) if self.as_entry(stored).partition_keys and self.owns(stored) else []
        return [self.as_entry(one).location or "" for one in (stored, *partitions)]

    def put(self, entry: MetastoreEntry, stored: Any) -> None:
        """Creates the entry, or alters it in one step. Raises Conflict if it is no longer as `stored`."""
        if stored is None:
            self._create(entry)
        elif not self.owns(stored):
            raise LakefeedError(
                f"{self.title} already has {self._database}.{entry.name}, which {self._whose(stored)}.",
                "Choose another `database` or name for the table, or drop that entry yourself.",
            )
        elif not _matches(self.as_entry(stored), entry):
            self._alter(entry, stored)
        if entry.partitions is not None:
            self._put_partitions(entry.name, entry.partitions)

    def drop(self, name: str) -> bool:
        """Never deletes files."""
        if not self.owns(self.get(name)):
            return False
        self._delete(name)
        return True

    def drop_everywhere(self, prefix: str) -> list[str]:
        """Drops the owner's entries in every database, since the config may no longer say which one they are in."""
        gone = []
        for database in self._databases():
            there = self._in(database)
            gone += [f"{database}.{name}" for name in there.names(prefix) if there.drop(name)]
        return gone

    def _in(self, database: str) -> Self:
        return type(self)(self._client, database, self._owner)

    def _new_properties(self, old: dict[str, str], entry: MetastoreEntry) -> dict[str, str]:
        """Those that others added stay."""
        kept = {name: value for name, value in old.items() if not name.startswith(_STALE_PROPERTIES)}
        own = {_OWNER: self._owner, CHANGED: str(time.time_ns())} | ({"EXTERNAL": "TRUE"} if entry.location else {})
        return kept | entry.properties | own

    def _is_iceberg(self, stored: Any) -> bool:
        """An Iceberg catalog may keep its tables on the same server, and they may bear the same owner."""
        return self.properties(stored).get(TABLE_TYPE, "").lower() == "iceberg"

    def _whose(self, stored: Any) -> str:
        if self._is_iceberg(stored):
            return "is an Iceberg table"
        maker = self.properties(stored).get(_OWNER)
        return f"belongs to {maker}" if maker else "lakefeed did not create"

    def _put_partitions(self, name: str, wanted: list[MetastoreEntry]) -> None:
        stored = {partition.name: partition for partition in map(self.as_entry, self.partitions(name))}
        new, moved = [], []
        for entry in wanted:
            if (old := stored.pop(entry.name, None)) is None:
                new.append(entry)
            elif (old.location, old.columns) != (entry.location, entry.columns):
                moved.append(entry)
        self._change_partitions(name, new, moved, list(stored))


def _matches(stored: MetastoreEntry, entry: MetastoreEntry) -> bool:
    """The order of the columns does not count, since a metastore may refuse to change it."""
    return (
        sorted(stored.columns) == sorted(entry.columns)
        and stored.location == entry.location
        and (stored.trino_text, stored.spark_text) == (entry.trino_text, entry.spark_text)
        and entry.properties.items() <= stored.properties.items()
    )
