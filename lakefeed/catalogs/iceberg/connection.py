"""A catalog that PyIceberg has loaded.

An entry is lakefeed's if its location lies in the Iceberg folder of that merged or history table of this lake.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, cast

from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.schema import Schema
from pyiceberg.table import StagedTable, Table
from pyiceberg.table.update import TableRequirement, TableUpdate

from lakefeed.catalogs.base import location_of
from lakefeed.catalogs.iceberg.lake_io import LakeIO, MissingFile, OutsideLake, io_properties
from lakefeed.errors import Conflict, LakefeedError, Unavailable, UsageError
from lakefeed.lake import paths
from lakefeed.lake.store import Store

Name = tuple[str, ...]  # a namespace, and then the table

# Errors by the names of their classes, since each kind of catalog brings a library of its own.
_LIBRARIES = {"pyiceberg", "requests", "sqlalchemy", "thrift", "hive_metastore", "botocore", "pydantic_core", "google"}
_CONFLICTS = {"CommitFailedException", "TableAlreadyExistsError", "AlreadyExistsException", "NoSuchTableError"}
_OUTAGES = {
    *("ConnectionError", "Timeout", "HTTPClientError", "TTransportException", "OperationalError"),
    *("ServerError", "ServiceUnavailableError", "TooManyRequestsError", "CommitStateUnknownException"),
    *("InternalServiceException", "OperationTimeoutException", "ThrottlingException"),
}
ANSWER_SECONDS = 120
_CHECK_IT = "Check `iceberg` under `catalogs`, and that the catalog runs."
_SQL_CATALOG_TABLES = 2
_GLUE_RETRIES = "glue.max-retries"
_HIVE_TYPE_CHECK = "hive.metastore.disallow.incompatible.col.type.changes"


class Foreign(LakefeedError):
    """Someone else's table has the name."""


class Damaged(Exception):
    """The entry is lakefeed's, but its metadata was deleted, as by a `drop` while the config lacked this catalog."""


@contextmanager
def connected(properties: Mapping[str, Any], store: Store | None) -> Iterator[Catalog]:
    given = {key: value for key, value in properties.items() if key != "name"}
    with explained():
        try:
            # Boto takes only a number. The next sync catches up, so many retries would only hold up a merge.
            given[_GLUE_RETRIES] = int(given.get(_GLUE_RETRIES, 3))
            catalog = _in_time(_load_catalog, properties.get("name"), **(given | io_properties(store)))
        except (exceptions.NotInstalledError, ImportError) as error:
            raise UsageError(f"This kind of `iceberg` catalog needs a further package: {error}.") from None
        except (ValueError, exceptions.NoSuchPropertyException) as error:
            cause = f"PyIceberg refuses the properties under `iceberg`: {_reason(error)}"
            raise UsageError(cause, "Give at least `type` or `uri`.") from None
        with catalog:
            yield cast(Catalog, _WithTimeLimit(catalog))


def _load_catalog(name: str | None, /, **properties: Any) -> Catalog:
    """A new SQL catalog creates its own tables here, and fails at each one that another process creates first."""
    for _ in range(_SQL_CATALOG_TABLES):
        try:
            return load_catalog(name, **properties)
        except Exception as error:
            if "already exists" not in str(error):
                raise
    return load_catalog(name, **properties)


class _WithTimeLimit:
    """PyIceberg's clients wait for ever on a server that has frozen, which would hold up merges and erasures."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(_in_time, getattr(self._catalog, method))


def _in_time(call: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """A call that is given up goes on in its thread. If it is a commit, its requirements keep it from doing harm."""
    answer: Future[Any] = Future()

    def run() -> None:
        try:
            answer.set_result(call(*arguments, **options))
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=run, name="iceberg", daemon=True).start()
    if not wait([answer], ANSWER_SECONDS).done:
        raise Unavailable(f"The Iceberg catalog gave no answer in {ANSWER_SECONDS} s.", _CHECK_IT)
    return answer.result()


@contextmanager
def explained() -> Iterator[None]:
    """The lake's own errors pass as they are."""
    try:
        yield
    except Exception as error:
        kinds = type(error).__mro__
        if not any(kind.__module__.partition(".")[0] in _LIBRARIES for kind in kinds):
            raise
        names, reason = {kind.__name__ for kind in kinds}, _reason(error)
        if names & _CONFLICTS:
            raise Conflict(f"Another writer changed the Iceberg table: {reason}", "Try again.") from None
        if names & _OUTAGES:
            cause = f"The Iceberg catalog cannot be reached: {reason}"
            raise Unavailable(cause, _CHECK_IT) from None
        fix = "Check the properties under `iceberg`, and the rights of their login."
        if "types incompatible with the existing columns" in reason:
            fix = f"Set {_HIVE_TYPE_CHECK} to false in the metastore's hive-site.xml, as Iceberg needs."
        raise LakefeedError(f"The Iceberg catalog refused a request: {reason}", fix) from None


def _reason(error: Exception) -> str:
    """It is shortened only after its secrets are masked, since half a secret would not be."""
    return f"{LakefeedError(' '.join(str(error).split()) or type(error).__name__).cause[:500].rstrip('.')}."


class Entry:
    """The name in a catalog that stands for one merged or history table.

    A former name is one that the config does not give. It is never created, and the login may have no right to read it.
    """

    def __init__(self, catalog: Catalog, name: Name, store: Store, table_folder: str, *, is_former: bool) -> None:
        self._catalog, self._name, self._store, self.is_former = catalog, name, store, is_former
        self._folder = paths.iceberg(table_folder)

    def __str__(self) -> str:
        return ".".join(self._name)

    def load(self) -> Table | None:
        """None if the name is free, or is former and not lakefeed's to read. Raises `Foreign` or `Damaged`."""
        try:
            with explained():
                return self._load()
        except LakefeedError as error:
            if self.is_former and not isinstance(error, Unavailable):
                return None
            raise

    def _load(self) -> Table | None:
        try:
            table = self._catalog.load_table(self._name)
        except (exceptions.NoSuchIcebergTableError, exceptions.NoSuchPropertyException):
            raise self._foreign("") from None
        except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
            return None
        except ValueError as error:
            if "missing Parameters" in str(error):  # PyIceberg's answer for a plain Glue table with no properties
                raise self._foreign("") from None
            raise
        except OutsideLake as error:
            raise self._foreign(error.location) from None
        except MissingFile as error:
            raise (Damaged() if self._is_own(error.location) else self._foreign(error.location)) from None
        if not self._is_own(table.location()):
            raise self._foreign(table.location())
        return table

    def stage(self, schema: Schema) -> Table:
        """A table that the first `commit` creates, so that no reader finds it empty."""
        self._create_namespace_if_missing(self._name[:-1])
        location = location_of(self._store, paths.new_iceberg_table(self._folder))
        metadata = self._catalog.create_table_transaction(self._name, schema, location).table_metadata
        if metadata.location != location:
            raise LakefeedError(
                f"The Iceberg catalog puts {self} at {metadata.location}, outside the lake's folder for it.",
                "Use a catalog that takes a table's location as it is given.",
            )
        return StagedTable(self._name, metadata, "", LakeIO(io_properties(self._store)), self._catalog)

    def _create_namespace_if_missing(self, namespace: Name) -> None:
        if not self._catalog.namespace_exists(namespace):
            try:
                self._catalog.create_namespace(namespace)
            except Exception:  # The loser of a race may get any error, such as that of a SQL catalog's database.
                if not self._catalog.namespace_exists(namespace):
                    raise

    def commit(self, table: Table, requirements: list[TableRequirement], updates: list[TableUpdate]) -> Table:
        try:
            with explained():
                done = self._catalog.commit_table(table, tuple(requirements), tuple(updates))
        except ValueError as error:
            if "does not exist" not in str(error):
                cause = f"{self} was altered so that lakefeed cannot commit to it: {_reason(error)}"
                raise LakefeedError(
                    cause, "Remove its entry with no purge, and the next merge makes it anew."
                ) from None
            raise Conflict(f"Another process expired a snapshot of {self} first.", "Try again.") from None
        return Table(self._name, done.metadata, done.metadata_location, table.io, self._catalog)

    def drop(self) -> bool:
        """True if there was an entry of lakefeed's. The catalog is never asked to purge its files."""
        try:
            with suppress(Damaged):
                if self.load() is None:
                    return False
            self._catalog.drop_table(self._name)
        except (Foreign, exceptions.NoSuchTableError):
            return False
        return True

    def _is_own(self, location: str) -> bool:
        return location.startswith(f"{location_of(self._store, self._folder)}/")

    def _foreign(self, location: str) -> Foreign:
        owner = paths.owner_of_iceberg_file(location)
        whose = f"belongs to {owner}" if owner else "is a table that lakefeed did not create as an Iceberg table"
        return Foreign(
            f"{self} in the Iceberg catalog {whose}.",
            "Give this table another `database`, or set `lakefeed.suffix` among the properties under `iceberg`.",
        )
