"""The cluster that a `source` names, and what it says of its tables."""

import re
import threading
from typing import Self
from urllib.parse import unquote

from lakefeed.cassandra.cql import binary
from lakefeed.cassandra.cql.ddl import parse_type
from lakefeed.cassandra.cql.types import CqlColumn, CqlTable
from lakefeed.config.cassandra import CassandraSettings
from lakefeed.config.targets import Cql
from lakefeed.errors import TableStopped, UsageError, keep_secret

_URL = re.compile(
    r"cassandra://(?:(?P<user>[^:/]*)(?::(?P<password>.*))?@)?(?P<hosts>(?:\[[0-9a-fA-F:.]+\]|[\w.-]+|,)+?)"
    r"(?::(?P<port>\d{1,5}))?/(?P<keyspace>\w+)/(?P<table>\w+)"
)
_OF_TABLE = "WHERE keyspace_name = ? AND table_name = ?"
_TEXTS = parse_type("list<text>", {})


def parse_source(url: str, settings: CassandraSettings) -> Cql:
    parts = _URL.fullmatch(url)
    if not parts or not 0 < int(parts["port"] or 1) < 65536:
        raise UsageError(
            "A `source` is not the URL of a Cassandra table.",
            "Write cassandra://user:password@host1,host2:9042/keyspace/table; other settings go under `cassandra`.",
        )
    keep_secret(password := unquote(parts["password"] or ""))
    return Cql.model_construct(
        hosts=[host.strip("[]") for host in parts["hosts"].split(",")],
        port=int(parts["port"]) if parts["port"] else None,
        keyspace=parts["keyspace"],
        table=parts["table"],
        username=unquote(parts["user"] or "") or None,
        password=password,
        tls=settings.tls,
        datacenter=settings.datacenter,
        consistency=settings.consistency,
    )


class CassandraCluster:
    def __init__(self, url: str, settings: CassandraSettings, stop: threading.Event | None = None) -> None:
        """Connects. `stop` ends the pauses of the reads that are being tried again."""
        self.address = parse_source(url, settings)
        self.name = f"{self.address.keyspace}.{self.address.table}"
        try:
            from lakefeed.cassandra.source.session import Session  # noqa: PLC0415 (the driver is an extra)
        except ModuleNotFoundError:
            raise UsageError("A cassandra:// source needs its driver.", "Install lakefeed[cassandra].") from None
        self.session = Session(self.address, settings.page_rows, settings.retry_for, stop or threading.Event())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.session.close()

    def tables(self) -> list[str]:
        found = self._texts(
            "SELECT table_name FROM system_schema.tables WHERE keyspace_name = ?", self.address.keyspace
        )
        # ScyllaDB keeps tables of its own under these endings.
        return sorted(name for (name,) in found if not name.endswith(("_scylla_cdc_log", "$paxos")))

    def require_token_ring(self) -> None:
        [(partitioner,)] = self._texts("SELECT partitioner FROM system.local")
        if not partitioner.endswith("Murmur3Partitioner"):
            raise TableStopped(
                f"The cluster of {self.name} uses {partitioner}, and only Murmur3Partitioner can be scanned.",
                "Export the table with COPY TO, and load the files with `lakefeed snapshot --from`.",
            )

    def describe(self) -> CqlTable:
        names = self.address.keyspace, self.address.table
        options = self.session.rows(f"SELECT default_time_to_live FROM system_schema.tables {_OF_TABLE}", *names)
        if not options:
            raise TableStopped(f"The cluster has no table {self.name}.", "Check `source`; its names keep their case.")
        user_types = {
            (name or b"").decode(): list(zip(binary.decode(_TEXTS, fields), binary.decode(_TEXTS, types), strict=True))
            for name, fields, types in self.session.rows(
                "SELECT type_name, field_names, field_types FROM system_schema.types WHERE keyspace_name = ?", names[0]
            )
        }
        columns = []
        query = f"SELECT kind, position, column_name, type, clustering_order FROM system_schema.columns {_OF_TABLE}"
        # The partition key comes first, and each part of the key is in the order of its positions.
        rows = sorted(self._texts(query, *names), key=lambda row: (row[0] != "partition_key", row[1]))
        for role, _, name, text, order in rows:
            try:
                columns.append(CqlColumn(name, parse_type(text, user_types), role, order == "desc"))  # type: ignore[arg-type]
            except ValueError:
                raise TableStopped(
                    f"Column {name} of {self.name} has the type {text}, which lakefeed does not know.",
                    "Copy the table to one with CQL's own types.",
                ) from None
        dropped = self._texts(f"SELECT column_name FROM system_schema.dropped_columns {_OF_TABLE}", *names)
        return CqlTable.of(
            [column for column in columns if column.in_key],
            [column for column in columns if not column.in_key],
            int.from_bytes(options[0][0] or b""),
            {name for (name,) in dropped},
        )

    def _texts(self, query: str, *names: str) -> list[list[str]]:
        return [[(value or b"").decode(errors="replace") for value in row] for row in self.session.rows(query, *names)]
