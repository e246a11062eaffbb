"""A table in PostgreSQL."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, Self

import psycopg
import pyarrow as pa
from msgspec import structs
from pyarrow import csv

from lakefeed.connectors.address import Address, like
from lakefeed.connectors.partition_tree import PartitionTree
from lakefeed.connectors.postgres.columns import added_values, generated_columns, with_numbers
from lakefeed.connectors.postgres.ddl import POSTGRES_DDL
from lakefeed.connectors.postgres.exact_read import QuietInstant
from lakefeed.connectors.postgres.partitions import read_partition_trees
from lakefeed.connectors.postgres.replication import read_publication, why_no_slot
from lakefeed.connectors.postgres.values import PostgresExpressions
from lakefeed.connectors.row_filters import Publication
from lakefeed.connectors.source import (
    BATCH_BYTES,
    BATCH_ROWS,
    INTERVAL_MODE,
    ServerIdentity,
    SourcePosition,
    attempts,
)
from lakefeed.connectors.sql_source import Row, SqlSource
from lakefeed.debezium.schemas import MICROSECONDS
from lakefeed.errors import LakefeedError, TableStopped, Unavailable, UsageError
from lakefeed.kafka.connector_settings import RunningConnector
from lakefeed.model.position import LogPosition
from lakefeed.model.types import Column, Definition, Type

_SESSION = """
SET default_transaction_read_only = on; SET default_transaction_isolation = 'read committed';
SET row_security = off; SET standard_conforming_strings = on; SET timezone = 'UTC'; SET datestyle = 'ISO';
SET intervalstyle = 'postgres'; SET extra_float_digits = 3; SET bytea_output = 'hex';
SET max_parallel_workers_per_gather = 0; SET jit = off; SET statement_timeout = '{}s'
"""
# A domain is followed down to its base type, and an array to its element's. Generated columns are left out,
# as logical replication leaves them out.
_COLUMNS = """
WITH RECURSIVE typed(number, type, modifier, listed, depth) AS (
    SELECT attnum, atttypid, atttypmod, false, 0 FROM pg_attribute
    WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
  UNION ALL
    SELECT number, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
           CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END, listed OR typtype <> 'd', depth + 1
    FROM typed JOIN pg_type ON pg_type.oid = type WHERE typtype = 'd' OR typcategory = 'A' AND typelem <> 0
)
SELECT DISTINCT ON (number) attname, CASE typtype WHEN 'e' THEN 'enum' ELSE format_type(type, modifier) END,
       listed, attnotnull, CASE WHEN attidentity <> '' THEN 'nextval()' ELSE pg_get_expr(adbin, adrelid) END
FROM typed JOIN pg_type ON pg_type.oid = type JOIN pg_attribute ON attrelid = {table} AND attnum = number
LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum ORDER BY number, depth DESC
"""
_UNIQUE_INDEXES = """
SELECT indexrelid, attname FROM pg_index, unnest(indkey) WITH ORDINALITY AS parts(number, place), pg_attribute
WHERE indrelid = {table} AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
  AND place <= indnkeyatts AND attrelid = indrelid AND attnum = number
ORDER BY indisprimary DESC, indisreplident DESC, indexrelid, place
"""
_TABLE_AND_PARTITIONS = "(SELECT {table} UNION SELECT relid FROM pg_partition_tree({table}))"
_INHERITORS = """
WITH RECURSIVE family(member) AS (
    SELECT inhrelid FROM pg_inherits WHERE inhparent = {table}
  UNION
    SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = member
)
SELECT nspname, relname FROM family JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = relnamespace
WHERE NOT relispartition ORDER BY 1, 2
"""
_WRITERS = """
WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
SELECT own.transactionid FROM locks own JOIN locks written USING (virtualtransaction)
WHERE own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock' AND written.relation IN {parts}
  AND written.database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND written.mode IN ('RowExclusiveLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
"""
# A snapshot's xmax follows the last *finished* transaction. Its age leads on to the next one to be given out.
_NEXT_TRANSACTION = """
SELECT xmax + age((xmax % 4294967296)::text::xid) FROM txid_snapshot_xmax(txid_current_snapshot()) AS xmax
"""
_POSITION = """
SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END - '0/0',
       floor(extract(epoch from clock_timestamp()) * 1000), pg_is_in_recovery(),
       concat(inet_server_addr(), ':', inet_server_port(), '/', current_database()),
       CASE WHEN NOT pg_is_in_recovery() OR EXISTS (SELECT FROM pg_stat_wal_receiver)
                 AND pg_last_wal_replay_lsn() >= pg_last_wal_receive_lsn() THEN 0
            ELSE floor(extract(epoch from clock_timestamp() - pg_last_xact_replay_timestamp()) * 1000) END
"""
_CONFIG_ERRORS = re.compile(
    r"authentication failed|does not exist|permission denied|row-level|invalid .*(option|value)"
)


class PostgresSource(SqlSource):
    dialect = POSTGRES_DDL.name
    token_pattern = POSTGRES_DDL.token_pattern
    sql: PostgresExpressions = PostgresExpressions()
    _connection: psycopg.Connection[Any] | None = None
    _partitioned: bool | None = None

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()

    def query(self, sql: str) -> list[Row]:
        with self._session() as connection:
            result = connection.execute(sql.encode()).pgresult
            assert result is not None
            cells = ([result.get_value(row, n) for n in range(result.nfields)] for row in range(result.ntuples))
            return [tuple(None if cell is None else cell.decode() for cell in row) for row in cells]

    def matches(self) -> list[Address]:
        def pattern(name: str) -> str:
            return f"LIKE {self.sql.string(like(name))} ESCAPE '!'"

        address, found = self.address, []
        if "*" in address.database:
            with closing(PostgresSource(replace(address, database="postgres"), self.table)) as server:
                names = server.query(
                    f"SELECT datname FROM pg_database WHERE datname {pattern(address.database)} "
                    "AND datallowconn AND NOT datistemplate"
                )
            for (name,) in names:
                with closing(PostgresSource(replace(address, database=str(name)), self.table)) as database:
                    found += database.matches() if "*" not in str(name) else []
            return found
        # A partition of a table that matches too is part of that table, and would be read twice.
        rows = self.query(
            "WITH matched AS (SELECT c.oid, nspname, relname FROM pg_class c "
            "JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p') "
            f"AND nspname !~ '^(pg_|information_schema$)' AND nspname {pattern(address.schema)} "
            f"AND relname {pattern(address.table)}) SELECT nspname, relname FROM matched own "
            "WHERE NOT EXISTS (SELECT FROM pg_partition_ancestors(own.oid) JOIN matched ON matched.oid = relid "
            "WHERE relid <> own.oid)"
        )
        return [replace(address, schema=str(schema), table=str(table)) for schema, table in rows]

    def lacks(self, schema: str, table: str) -> bool:
        return not self.query(
            "SELECT 1 FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace "
            f"WHERE nspname = {self.sql.string(schema)} AND relname = {self.sql.string(table)}"
        )

    def size(self) -> tuple[int, int]:
        [(rows, size)] = self.query(
            "SELECT sum(greatest(reltuples, 0))::int8, sum(pg_table_size(oid)) FROM pg_class "
            f"WHERE relkind = 'r' AND oid IN {_TABLE_AND_PARTITIONS.format(table=self._oid)}"
        )
        return int(rows or 0), int(size or 0)

    def sort(self, column: Column, texts: Sequence[str]) -> list[int]:
        # The first branch has no rows: it lends the column's type and collation to the others.
        lender = f"SELECT 0 AS n, {self.sql.quote(column.name)} AS v FROM {self._from} WHERE false"
        given = f"unnest(ARRAY[{', '.join(map(self.sql.string, texts))}]) WITH ORDINALITY AS given(v, n)"
        rows = self.query(f"SELECT n FROM ({lender} UNION ALL SELECT n - 1, v FROM {given}) t ORDER BY v, n")
        return [int(row[0] or 0) for row in rows]

    def now(self) -> SourcePosition:
        [(lsn, ms, standby, server, lag)] = self.query(_POSITION)
        place = LogPosition(int(lsn or 0) - 1)  # the next record will start at the LSN itself
        return SourcePosition(
            candidates=(place,),
            time_ms=int(ms or 0),
            server=str(server),
            replica=standby == "t",
            lag_ms=int(lag) if lag else None,
            own_log=standby == "f",
        )

    def begin_exact_read(self, timeout: float) -> SourcePosition:
        self.close()
        writers = _WRITERS.format(parts=_TABLE_AND_PARTITIONS.format(table=self._oid))
        instant = QuietInstant(self.query, self._from, writers, _NEXT_TRANSACTION)
        for _ in attempts(timeout):
            if (lsn := instant.begin()) is not None:
                return structs.replace(self.now(), candidates=(LogPosition(lsn - 1),))
        raise self._never_quiet(
            timeout, "Run the command again when the table has fewer writers, with `source` on the primary."
        )

    def partitions(self) -> list[Self]:
        leaves = self.query(
            f"SELECT nspname, relname FROM pg_partition_tree({self._oid}) JOIN pg_class c ON c.oid = relid "
            "JOIN pg_namespace n ON n.oid = relnamespace WHERE isleaf AND level > 0 ORDER BY 1, 2"
        )
        places = (replace(self.address, schema=str(schema), table=str(table)) for schema, table in leaves)
        parts = [type(self)(address, self.table) for address in places]
        for part in parts:
            part.root = self
        return parts

    def partition_trees(self) -> list[PartitionTree]:
        return read_partition_trees(self.query)

    def storage(self) -> list[Row]:
        return self.query(
            f"SELECT relfilenode FROM pg_class WHERE oid IN {_TABLE_AND_PARTITIONS.format(table=self._oid)} ORDER BY 1"
        )

    def inheritors(self) -> list[str]:
        found = []
        for schema, table in self.query(_INHERITORS.format(table=self._oid)):
            name = f"{self.sql.quote(str(schema))}.{self.sql.quote(str(table))}"
            found += [f"{schema}.{table}"] if self.query(f"SELECT 1 FROM ONLY {name} LIMIT 1") else []
        return found

    def identity(self) -> ServerIdentity:
        """The system identifier is shared by a server's standbys, and so outlasts a failover."""
        [(name, may_ask)] = self.query(
            "SELECT current_database(), has_function_privilege('pg_control_system()', 'EXECUTE')"
        )
        found = self.query("SELECT system_identifier FROM pg_control_system()") if may_ask == "t" else [("",)]
        return ServerIdentity(str(name), str(found[0][0]))

    def why_not_captured(self, newest: int | None, connector: RunningConnector | None) -> str | None:
        slot = connector.settings.get("slot.name", "debezium") if connector else self.table.debezium.get("slot.name")
        return why_no_slot(self.query, slot, is_streaming=bool(newest and connector and not connector.faults))

    def _read_publication(self) -> Publication:
        return read_publication(self.query, self._oid, self.table)

    def _await_commits(self, noted: SourcePosition, timeout: float) -> None:
        """A change has its LSN before it is committed, so one below the noted LSN may still be out of sight."""
        if noted.replica:  # which knows nothing of the primary's locks
            [(horizon,)] = self.query(_NEXT_TRANSACTION)
            oldest = f"SELECT xmin FROM txid_snapshot_xmin(txid_current_snapshot()) AS xmin WHERE xmin < {horizon}"
            still_open = f"SELECT 'transaction ' || xmin || ' of the primary' FROM ({oldest}) AS oldest"
        elif writers := self.query(_WRITERS.format(parts=_TABLE_AND_PARTITIONS.format(table=self._oid))):
            still_open = (
                "SELECT 'transaction ' || transactionid || coalesce(' of process ' || pid, ' (prepared)') "
                "FROM pg_locks WHERE mode = 'ExclusiveLock' AND granted "
                f"AND transactionid::text::int8 IN ({', '.join(str(row[0]) for row in writers)})"
            )
        else:
            return
        self._wait(lambda: next((row[0] for row in self.query(still_open)), None), timeout)

    def _describe(self) -> Definition:
        columns = tuple(map(self._column, self.query(_COLUMNS.format(table=self._oid))))
        columns = with_numbers(self.query, self._oid, columns)
        indexes: dict[str | None, list[str]] = {}
        for index, name in self.query(_UNIQUE_INDEXES.format(table=self._oid)):
            indexes.setdefault(index, []).append(str(name))
        key = self._key_among(indexes.values(), columns)
        generated = generated_columns(self.query, self._oid)
        return Definition(columns, key, generated=generated, added_values=added_values(self.query, self._oid, columns))

    def _column(self, row: Row) -> Column:
        name, type_name, nullable = str(row[0]), str(row[1]), row[3] == "f"
        brackets = "[]" if row[2] == "t" else ""
        try:
            column = POSTGRES_DDL.column(name, type_name + brackets, nullable=nullable, default_sql=row[4])
        except TableStopped:  # a composite type or an extension's: every type has a text
            type = Type("array", item=Type("text")) if brackets else Type("text")
            return Column(name, type, nullable=nullable, computed_default=row[4] is not None, declared=type_name)
        if column.declared == "interval" and self.table.debezium.get(INTERVAL_MODE, "").lower() == "numeric":
            return structs.replace(column, declared=MICROSECONDS)
        if column.type.kind == "decimal" and name in self.table.types:  # perhaps because it holds NaN
            return structs.replace(column, type=structs.replace(column.type, kind="numeric"))
        return column

    def _texts(self, columns: Sequence[Column], extra: Sequence[str], rest: str) -> Iterator[list[pa.Array]]:
        fields = [*map(self.sql.text, columns), *extra]
        statement = f"COPY (SELECT {', '.join(fields)} {rest}) TO STDOUT (FORMAT csv, FORCE_QUOTE *)"
        with self._session() as connection, connection.cursor().copy(statement.encode()) as copy:
            lines, rows = bytearray(), 0
            for rows, line in enumerate(copy, 1):
                lines += line
                if len(lines) > BATCH_BYTES or rows % BATCH_ROWS == 0:
                    yield _parse(lines, len(fields))
                    lines = bytearray()
            if lines:
                yield _parse(lines, len(fields))

    @property
    def _from(self) -> str:
        # A table that inherits from this one has a topic of its own; a partition is part of this one.
        if self._partitioned is None:
            self._partitioned = bool(self.query(f"SELECT 1 FROM pg_partitioned_table WHERE partrelid = {self._oid}"))
        return self.quoted_name if self._partitioned else f"ONLY {self.quoted_name}"

    @property
    def _oid(self) -> str:
        return f"to_regclass({self.sql.string(self.quoted_name)})"

    @contextmanager
    def _session(self) -> Iterator[psycopg.Connection[Any]]:
        try:
            yield self._connection or self._connect()
        except psycopg.Error as error:
            self.close()
            detail = (str(error).splitlines() or [type(error).__name__])[0]
            kind: type[LakefeedError] = UsageError if _CONFIG_ERRORS.search(detail) else Unavailable
            fix = "Check `source`, and that its user may SELECT every row of the table."
            if kind is Unavailable:
                fix = "Check that the server is up and that `source` leads to it, then run the command again."
            raise kind(f"PostgreSQL at {self.address.server}, reading {self.name}: {detail}.", fix) from None
        except BaseException:
            self.close()
            raise

    def _connect(self) -> psycopg.Connection[Any]:
        address = self.address
        options: dict[str, Any] = {"application_name": "lakefeed", "keepalives_idle": 30, **address.options}
        options |= {"host": address.host, "port": address.port, "dbname": address.database, "client_encoding": "UTF8"}
        options |= {"user": address.user, "password": address.password, "connect_timeout": address.connect_timeout}
        target = psycopg.conninfo.make_conninfo(**options)
        connection = self._connection = psycopg.connect(target, autocommit=True, prepare_threshold=None)
        connection.execute(_SESSION.format(address.query_timeout).encode())
        self._check_server()
        return connection


def _parse(lines: bytearray, width: int) -> list[pa.Array]:
    names = [str(index) for index in range(width)]
    table = csv.read_csv(
        io.BytesIO(lines),
        csv.ReadOptions(column_names=names, block_size=len(lines) + 1, use_threads=False),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return [column.combine_chunks() for column in table.columns]
