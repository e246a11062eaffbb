"""A Hive metastore over Thrift."""

import copy
import getpass
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any
from urllib.parse import urlsplit

from lakefeed.catalogs.hive.database import CHANGED, MetastoreDatabase
from lakefeed.catalogs.hive.entries import MetastoreEntry
from lakefeed.errors import Conflict, LakefeedError, Unavailable, UsageError

try:
    from pymetastore.hive_metastore import ThriftHiveMetastore, ttypes
    from thrift.protocol.TBinaryProtocol import TBinaryProtocol
    from thrift.Thrift import TApplicationException, TException
    from thrift.transport.TSocket import TSocket
    from thrift.transport.TTransport import TBufferedTransport, TTransportException
except ImportError:
    raise UsageError("`metastore` needs its driver.", "Install it: pip install 'lakefeed[hive]'.") from None


_PORT = 9083
_CONNECT_TIMEOUT_MS, _ANSWER_TIMEOUT_MS = 10_000, 120_000
_TYPE_CHECK = "hive.metastore.disallow.incompatible.col.type.changes"


@contextmanager
def open_metastore(uris: str, database: str, owner: str) -> Iterator["Metastore"]:
    """`uris` may list several servers, with commas."""
    transport = _connect(uris)
    try:
        yield Metastore(ThriftHiveMetastore.Client(TBinaryProtocol(transport)), database, owner)
    except TTransportException as error:  # Thrift wraps each error of its socket, so an OSError is the lake's.
        fix = "lakefeed speaks plain Thrift, without Kerberos or TLS."
        raise Unavailable(f"The metastore at {uris} stopped answering: {error}.", fix) from None
    except TException as error:
        raise LakefeedError(f"The metastore at {uris} refused a change: {_reason(error)}") from None
    finally:
        transport.close()


def _connect(uris: str) -> Any:
    for uri in uris.split(","):
        address = urlsplit(uri.strip())
        socket = TSocket(address.hostname, address.port or _PORT)
        socket.setTimeout(_CONNECT_TIMEOUT_MS)
        with suppress(TTransportException):
            socket.open()
            socket.setTimeout(_ANSWER_TIMEOUT_MS)
            return TBufferedTransport(socket)
    raise Unavailable(f"The metastore at {uris} cannot be reached.", "Check `metastore`, and that it runs.")


def _reason(error: Exception) -> str:
    return " ".join(str(getattr(error, "message", None) or error).split())[:400]


class Metastore(MetastoreDatabase):
    title = "The metastore"

    def get(self, name: str) -> Any:
        with suppress(ttypes.NoSuchObjectException):
            try:
                return self._client.get_table(self._database, name)
            except TApplicationException:  # Hive 4.0.1 dropped the call
                return self._client.get_table_req(ttypes.GetTableRequest(self._database, name)).table
        return None

    def names(self, prefix: str) -> list[str]:
        with suppress(ttypes.NoSuchObjectException):
            return [name for name in self._client.get_tables(self._database, prefix + "*") if name.startswith(prefix)]
        return []

    def partitions(self, name: str) -> list[Any]:
        return list(self._client.get_partitions(self._database, name, -1))

    def as_entry(self, stored: Any) -> MetastoreEntry:
        storage = stored.sd or ttypes.StorageDescriptor()
        entry = MetastoreEntry(
            stored.tableName, _columns(storage.cols), storage.location or None, stored.parameters or {}
        )
        if isinstance(stored, ttypes.Partition):
            return replace(entry, name=stored.values[0])
        entry.partition_keys = _columns(stored.partitionKeys)
        entry.trino_text, entry.spark_text = stored.viewOriginalText, stored.viewExpandedText
        return entry

    def put_if_it_fits(self, view: MetastoreEntry, stored: Any) -> bool:
        """False if the metastore's database has no room for the text, as Derby has none past 32,700 characters."""
        try:
            self.put(view, stored)
        except (ttypes.MetaException, ttypes.InvalidOperationException, TApplicationException) as error:
            if not re.search("maximum length|too long|truncation", str(error), re.IGNORECASE):
                raise
            return False
        return True

    def _databases(self) -> list[str]:
        return list(self._client.get_all_databases())

    def _delete(self, name: str) -> None:
        with suppress(ttypes.NoSuchObjectException):
            self._client.drop_table(self._database, name, False)

    def _create(self, entry: MetastoreEntry) -> None:
        try:
            self._client.get_database(self._database)
        except ttypes.NoSuchObjectException:
            with suppress(ttypes.AlreadyExistsException):
                self._client.create_database(ttypes.Database(name=self._database, parameters={}))
        table = ttypes.Table(tableName=entry.name, dbName=self._database, owner=_user(), parameters={})
        table.createTime, table.lastAccessTime, table.retention = int(time.time()), 0, 0
        try:
            self._client.create_table(self._with_entry(table, entry))
        except TException:
            if self.get(entry.name):
                raise Conflict(f"Another process created {entry.name} at the same time.", "Try again.") from None
            raise

    def _alter(self, entry: MetastoreEntry, stored: Any) -> None:
        """A metastore may compare old and new columns by position and refuse the change, although readers find
        Parquet's columns by name. So this tries three ways: with that check turned off, with the old columns kept in
        their places, and in two steps.
        """
        old = _columns(stored.sd.cols)
        places = {name: at for at, (name, _) in enumerate(old)}
        in_place = sorted(entry.columns, key=lambda column: places.get(column[0], len(old)))
        if sorted(old) != sorted(entry.columns):
            with suppress(ttypes.MetaException):  # Hive 2 cannot turn the check off for one connection
                self._client.setMetaConf(_TYPE_CHECK, "false")
            if self._try_alter(entry, stored):
                return
        if self._try_alter(replace(entry, columns=in_place), stored):
            return
        # Take off the columns from the first changed one on, and then add the new ones.
        same = [one for one, _ in takewhile(lambda pair: pair[0] == pair[1], zip(old, entry.columns, strict=False))]
        first = replace(entry, columns=same)
        if not (self._try_alter(first, stored) and self._try_alter(entry, self.get(entry.name))):
            raise LakefeedError(
                f"The metastore does not let the columns of {self._database}.{entry.name} change.",
                f"Set {_TYPE_CHECK} to false in its hive-site.xml.",
            )

    def _try_alter(self, entry: MetastoreEntry, stored: Any) -> bool:
        """False if the columns are refused."""
        seen = stored.parameters.get(CHANGED, "")
        # Hive 2.3.10 and 4 refuse the change if another writer came first. Other versions accept it; the sync then
        # finds that the lake has moved on, and makes another pass.
        expected = {"expected_parameter_key": CHANGED, "expected_parameter_value": seen}
        context = ttypes.EnvironmentContext({"DO_NOT_UPDATE_STATS": "true"} | (expected if seen else {}))
        table = self._with_entry(copy.deepcopy(stored), entry)
        try:
            self._client.alter_table_with_environment_context(self._database, entry.name, table, context)
        except TException as error:
            if "types incompatible" in _reason(error):
                return False
            if not (now := self.get(entry.name)) or now.parameters.get(CHANGED, "") != seen:
                raise Conflict(f"Another process changed {entry.name} at the same time.", "Try again.") from None
            raise
        return True

    def _with_entry(self, table: Any, entry: MetastoreEntry) -> Any:
        """Writes the entry into a Thrift table. What others added, such as comments and properties, stays."""
        comments = {column.name: column.comment for column in table.sd.cols} if table.sd else {}
        table.sd = _storage(entry)
        for column in table.sd.cols:
            column.comment = comments.get(column.name)
        table.tableType = "EXTERNAL_TABLE" if entry.location else "VIRTUAL_VIEW"
        table.partitionKeys = [ttypes.FieldSchema(name, type) for name, type in entry.partition_keys]
        table.viewOriginalText, table.viewExpandedText = entry.trino_text, entry.spark_text
        table.parameters = self._new_properties(table.parameters, entry)
        return table

    def _change_partitions(
        self, name: str, new: list[MetastoreEntry], moved: list[MetastoreEntry], gone: list[str]
    ) -> None:
        def partition(entry: MetastoreEntry) -> Any:
            now = int(time.time())
            return ttypes.Partition([entry.name], self._database, name, now, 0, _storage(entry), entry.properties)

        for entry in moved:
            self._client.alter_partition(self._database, name, partition(entry))
        for entry in new:
            with suppress(ttypes.AlreadyExistsException):
                self._client.add_partition(partition(entry))
        for value in gone:
            with suppress(ttypes.NoSuchObjectException):
                self._client.drop_partition(self._database, name, [value], False)


def _storage(entry: MetastoreEntry) -> Any:
    return ttypes.StorageDescriptor(
        [ttypes.FieldSchema(name, type) for name, type in entry.columns],
        entry.location,
        inputFormat=entry.file_format.input,
        outputFormat=entry.file_format.output,
        compressed=False,
        numBuckets=-1,
        serdeInfo=ttypes.SerDeInfo(serializationLib=entry.file_format.serde, parameters=entry.serde_parameters),
        bucketCols=[],
        sortCols=[],
        parameters={},
    )


def _columns(stored: list[Any] | None) -> list[tuple[str, str]]:
    return [(column.name, column.type) for column in stored or ()]


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "lakefeed"
