"""The entries of one database as Glue's tables and partitions."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lakefeed.catalogs.glue.client import AlreadyExists, Denied, GlueClient, NotFound
from lakefeed.catalogs.hive.database import MetastoreDatabase
from lakefeed.catalogs.hive.entries import MetastoreEntry

_log = logging.getLogger(__name__)
_WRITES_IN_A_BATCH, _DELETES_IN_A_BATCH = 100, 25
_LONGEST_VIEW_BYTES = 409_600
# What people may have set. UpdateTable clears whatever it is not given, and refuses much else that GetTable returns.
_KEPT_FIELDS = ("Description", "Owner", "Retention", "LastAccessTime")


class GlueDatabase(MetastoreDatabase):
    title = "Glue"
    lists_delta_columns = True
    _client: GlueClient

    def get(self, name: str) -> Any:
        with suppress(NotFound):
            return self._client.call("get_table", DatabaseName=self._database, Name=name)["Table"]
        return None

    def names(self, prefix: str) -> list[str]:
        with suppress(NotFound):
            found = self._client.listing(
                "get_tables", "TableList", DatabaseName=self._database, Expression=f"{prefix}*"
            )
            return [table["Name"] for table in found if table["Name"].startswith(prefix)]
        return []

    def partitions(self, name: str) -> list[Any]:
        return list(self._client.listing("get_partitions", "Partitions", DatabaseName=self._database, TableName=name))

    def as_entry(self, stored: Any) -> MetastoreEntry:
        storage = stored.get("StorageDescriptor", {})
        return MetastoreEntry(
            stored.get("Name") or stored["Values"][0],
            [(column["Name"], column.get("Type", "")) for column in storage.get("Columns", ())],
            _with_scheme(storage.get("Location"), "s3", "s3a"),
            stored.get("Parameters", {}),
            partition_keys=[(column["Name"], column.get("Type", "")) for column in stored.get("PartitionKeys", ())],
            trino_text=stored.get("ViewOriginalText") or None,
            spark_text=stored.get("ViewExpandedText") or None,
        )

    def put_if_it_fits(self, view: MetastoreEntry, stored: Any) -> bool:
        if any(len((text or "").encode()) > _LONGEST_VIEW_BYTES for text in (view.trino_text, view.spark_text)):
            return False
        self.put(view, stored)
        return True

    def _databases(self) -> Iterator[str]:
        """A sync lists the tables first, so there can be no entry in a database where the role may not do that."""
        for database in self._client.listing("get_databases", "DatabaseList"):
            if "FederatedDatabase" in database:
                continue
            try:
                self._in(database["Name"]).names("lakefeed")
            except Denied:
                _log.info("not looking for entries in Glue's database %s, which may not be read", database["Name"])
            else:
                yield database["Name"]

    def _create(self, entry: MetastoreEntry) -> None:
        table = self._table_input(entry, {})
        try:
            self._client.call("create_table", DatabaseName=self._database, TableInput=table)
        except NotFound:
            with suppress(AlreadyExists):
                self._client.call("create_database", DatabaseInput={"Name": self._database})
            self._client.call("create_table", DatabaseName=self._database, TableInput=table)

    def _alter(self, entry: MetastoreEntry, stored: Any) -> None:
        self._client.call(
            "update_table",
            DatabaseName=self._database,
            TableInput=self._table_input(entry, stored),
            VersionId=stored["VersionId"],  # Glue refuses the change if another writer came first
            SkipArchive=True,  # archived versions would use up a quota, and name folders that are long deleted
        )

    def _delete(self, name: str) -> None:
        with suppress(NotFound):
            self._client.call("delete_table", DatabaseName=self._database, Name=name)

    def _change_partitions(
        self, name: str, new: list[MetastoreEntry], moved: list[MetastoreEntry], gone: list[str]
    ) -> None:
        def send(operation: str, key: str, items: list[Any], size: int) -> None:
            self._client.call_in_batches(operation, key, items, size, DatabaseName=self._database, TableName=name)

        updates = [{"PartitionValueList": [entry.name], "PartitionInput": _partition_input(entry)} for entry in moved]
        send("batch_update_partition", "Entries", updates, _WRITES_IN_A_BATCH)
        send("batch_create_partition", "PartitionInputList", list(map(_partition_input, new)), _WRITES_IN_A_BATCH)
        send("batch_delete_partition", "PartitionsToDelete", [{"Values": [day]} for day in gone], _DELETES_IN_A_BATCH)

    def _table_input(self, entry: MetastoreEntry, stored: Any) -> dict[str, Any]:
        """What others added to `stored`, such as comments and properties, stays."""
        old_columns = [*stored.get("StorageDescriptor", {}).get("Columns", ()), *stored.get("PartitionKeys", ())]
        table: dict[str, Any] = {field: stored[field] for field in _KEPT_FIELDS if stored.get(field)} | {
            "Name": entry.name,
            "TableType": "EXTERNAL_TABLE" if entry.location else "VIRTUAL_VIEW",
            "StorageDescriptor": _storage(entry) | {"Columns": _columns(entry.columns, old_columns)},
            "PartitionKeys": _columns(entry.partition_keys, old_columns),  # Athena needs the list even if it is empty
            "Parameters": self._new_properties(stored.get("Parameters", {}), entry),
        }
        if not entry.location:
            table |= {"ViewOriginalText": entry.trino_text, "ViewExpandedText": entry.spark_text}
        elif not entry.delta:
            table["Parameters"]["classification"] = "parquet"  # by which Glue's own jobs choose their reader
        return table


def _partition_input(entry: MetastoreEntry) -> dict[str, Any]:
    return {"Values": [entry.name], "StorageDescriptor": _storage(entry), "Parameters": entry.properties}


def _storage(entry: MetastoreEntry) -> dict[str, Any]:
    entry = replace(entry, location=_with_scheme(entry.location, "s3a", "s3"))
    return {
        "Columns": _columns(entry.columns, []),
        "Location": entry.location or "",
        "InputFormat": entry.file_format.input,
        "OutputFormat": entry.file_format.output,
        "SerdeInfo": {"SerializationLibrary": entry.file_format.serde, "Parameters": entry.serde_parameters},
        "Compressed": False,
        "NumberOfBuckets": -1,
    }


def _columns(columns: list[tuple[str, str]], old_columns: list[Any]) -> list[dict[str, Any]]:
    old = {column["Name"]: column for column in old_columns}
    return [old.get(name, {}) | {"Name": name, "Type": type} for name, type in columns]


def _with_scheme(location: str | None, old: str, new: str) -> str | None:
    """An entry has Hadoop's s3a://, while Athena and Lake Formation go by s3://."""
    if location and location.startswith(f"{old}://"):
        return new + location.removeprefix(old)
    return location or None
