"""A table in MySQL or MariaDB."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from pymysql import MySQLError
from pymysql.connections import Connection
from pymysql.cursors import SSCursor

from lakefeed.connectors.address import Address, like
from lakefeed.connectors.mysql.binlog import binlog_position
from lakefeed.connectors.mysql.ddl import MYSQL_DDL
from lakefeed.connectors.mysql.session import connect, explaining, is_mariadb
from lakefeed.connectors.mysql.values import MySQLExpressions, compact_json
from lakefeed.connectors.source import BATCH_BYTES, BATCH_ROWS, ServerIdentity, SourcePosition, attempts
from lakefeed.connectors.sql_source import Row, SqlSource
from lakefeed.errors import LakefeedError, NotReady, TableStopped, UsageError
from lakefeed.kafka.connector_settings import RunningConnector
from lakefeed.model.position import BINLOG_FILE_SHIFT, LogPosition
from lakefeed.model.types import Column, Definition

# Longer than MySQL waits by default for a semisynchronous replica.
_LONGEST_COMMIT_SECONDS = 15
_SECONDS_BEFORE_LOCKING = 3  # in which an exact read waits for an instant without commits
_PACKET_OVERFLOW = "1301"
_NO_SUCH_TABLE, _DENIED = (1049, 1146), (1044, 1142, 1143)


class MySQLSource(SqlSource):
    dialect = MYSQL_DDL.name
    token_pattern = MYSQL_DDL.token_pattern
    sql: MySQLExpressions = MySQLExpressions()
    _connection: "Connection[SSCursor] | None" = None

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            if result := getattr(connection, "_result", None):
                result.unbuffered_active = False  # or the driver would read the rest of an abandoned result
            with suppress(MySQLError):
                connection.close()

    def query(self, sql: str) -> list[Row]:
        with self._execute(sql) as cursor:
            return [tuple(map(_decoded, row)) for row in cursor.fetchall()]

    def matches(self) -> list[Address]:
        schema, table = (self.sql.string(like(name)) for name in (self.address.schema, self.address.table))
        rows = self._records(
            "SELECT table_schema AS db, table_name AS name FROM information_schema.tables "
            f"WHERE table_schema LIKE {schema} ESCAPE '!' AND table_name LIKE {table} ESCAPE '!' "
            "AND table_type = 'BASE TABLE' AND table_schema NOT IN ('mysql', 'sys', 'performance_schema')"
        )
        return [replace(self.address, database=row["db"], schema=row["db"], table=row["name"]) for row in rows]

    def lacks(self, schema: str, table: str) -> bool:
        # information_schema also hides the tables that the user has no right to. The error's number tells them apart.
        with explaining(self.address), self._connect().cursor() as cursor:
            try:
                cursor.execute(f"SELECT 1 FROM {self.sql.quote(schema)}.{self.sql.quote(table)} LIMIT 0")
            except MySQLError as error:
                if error.args[0] not in _NO_SUCH_TABLE + _DENIED:
                    raise
                return error.args[0] in _NO_SUCH_TABLE
        return False

    def size(self) -> tuple[int, int]:
        rows = self.query(f"SELECT table_rows, data_length FROM information_schema.tables {self._this_table}")
        return (int(rows[0][0] or 0), int(rows[0][1] or 0)) if rows else (0, 0)

    def sort(self, column: Column, texts: Sequence[str]) -> list[int]:
        if column.name not in self.sql.collations:
            return sorted(range(len(texts)), key=texts.__getitem__)
        rows = (f"SELECT {index} AS n, {self.sql.literal(column, text)} AS v" for index, text in enumerate(texts))
        return [int(row[0] or 0) for row in self.query(f"SELECT n FROM ({' UNION ALL '.join(rows)}) t ORDER BY v, n")]

    def now(self) -> SourcePosition:
        return self._position_with(self._log_end)

    def position(self, timeout: float = 300) -> SourcePosition:
        if not self._mariadb:
            return super().position(timeout)
        self._pinned = self._position_with(self._log_committed)
        return self._pinned

    def begin_exact_read(self, timeout: float) -> SourcePosition:
        self.close()
        [(engine,)] = self.query(f"SELECT engine FROM information_schema.tables {self._this_table}")
        if engine != "InnoDB" or self.now().replica:
            raise UsageError(
                f"The rows of {self.name} have no key, so they must be read at an exact binlog position, which "
                f"{'a replica' if engine == 'InnoDB' else f'the engine {engine}'} cannot give.",
                "Point `source` at an InnoDB table on the primary, or have the connector take a snapshot.",
            )
        if self._mariadb:
            return self._position_with(self._begin_snapshot)
        return self._position_with(lambda: self._begin_between_commits(timeout))

    def _begin_between_commits(self, timeout: float) -> LogPosition:
        """MySQL does not say where in the binlog a snapshot lies. It is known if the binlog stood still meanwhile."""
        for _ in attempts(min(timeout, _SECONDS_BEFORE_LOCKING)):
            end = self._log_end()
            if not (self._owned_gtids() or any(map(int, self._status("ongoing_anonymous_transaction_count").values()))):
                self.query("START TRANSACTION WITH CONSISTENT SNAPSHOT")
                if self._log_end() == end:
                    return end
                self.query("COMMIT")
        with closing(self.copy()) as other:  # Its lock goes with its connection.
            try:
                other.query("SET lock_wait_timeout = 1")
                other.query(f"LOCK TABLES {self.quoted_name} READ")
            except LakefeedError as error:
                fix = f"Grant its user LOCK TABLES, or run the command again at a quieter time. {error.cause}"
                raise self._never_quiet(min(timeout, _SECONDS_BEFORE_LOCKING), fix) from None
            self.query("START TRANSACTION WITH CONSISTENT SNAPSHOT")
            return self._log_end()

    def identity(self) -> ServerIdentity:
        [(server_id, uuid)] = self.query(f"SELECT @@server_id, {'NULL' if self._mariadb else '@@server_uuid'}")
        upstream = (row[f"{'Source' if self._says_replica else 'Master'}_Server_Id"] for row in self._channels())
        return ServerIdentity(self.address.database, uuid or "", int(server_id or 0), tuple(map(int, upstream)))

    def why_not_captured(self, newest: int | None, connector: RunningConnector | None) -> str | None:
        """Two servers may well share an id and a binlog's name, but hardly the lengths of its files."""
        for file, size, *_ in self.query("SHOW BINARY LOGS") if newest else ():
            end = binlog_position(str(file), int(size or 0)).position + 1
            if newest and end < newest and end >> BINLOG_FILE_SHIFT == newest >> BINLOG_FILE_SHIFT:
                return f"its {file} ends before a change that the lake has from that file"
        return None

    def _channels(self) -> list[dict[str, str]]:
        """One for each server that this one replicates."""
        word = "REPLICA" if self._says_replica else "SLAVE"
        channels = self._records("SHOW ALL SLAVES STATUS" if self._mariadb else f"SHOW {word} STATUS")
        # A member of a replication group has channels too, but is captured from its own log.
        return [row for row in channels if not row.get("Channel_Name", "").startswith("group_replication_")]

    def _position_with(self, own_log: Callable[[], LogPosition]) -> SourcePosition:
        """The server's place in each primary's binlog, and then in its own, which `own_log` looks up."""
        newer = self._says_replica
        [server] = self._records(
            "SELECT CONCAT(@@server_id, '@', @@hostname) AS id, "
            f"@@log_bin AS logs, @@{'log_replica_updates' if newer else 'log_slave_updates'} AS relogs"
        )
        upstream = self._channels()
        word, places = "Source" if newer else "Master", []
        for channel in upstream:
            if not (file := channel[f"Relay_{word}_Log_File"]):
                raise NotReady(
                    f"The replica at {self.address.server} does not know its place in its primary's binlog.",
                    "Start its replication, or run RESET REPLICA ALL if it is a replica no more.",
                )
            places.append(binlog_position(file, int(channel[f"Exec_{word}_Log_Pos"])))
        lags = [channel[f"Seconds_Behind_{word}"] for channel in upstream]
        lag_ms = 1000 * max(map(int, lags), default=0) if all(lags) else None
        if has_own_log := server["logs"] == "1" and (server["relogs"] == "1" or not upstream):
            places.append(own_log())
        if not places:
            raise UsageError(
                f"{self.address.server} writes no binlog.", "Point `source` at the captured server or at its replica."
            )
        # The time is read last. A change that lay below the position and after the time would look like a new binlog.
        [clock] = self._records("SELECT FLOOR(UNIX_TIMESTAMP(NOW(3)) * 1000) AS ms")
        return SourcePosition(
            candidates=tuple(places),
            time_ms=int(clock["ms"]),
            server=server["id"],
            replica=bool(upstream),
            lag_ms=lag_ms,
            own_log=has_own_log,
        )

    def _log_end(self) -> LogPosition:
        newer = not self._mariadb and self._version >= (8, 2)
        [end] = self._records("SHOW BINARY LOG STATUS" if newer else "SHOW MASTER STATUS")
        return binlog_position(end["File"], int(end["Position"]))

    def _log_committed(self) -> LogPosition:
        """MariaDB reports the binlog position of a consistent snapshot, so no commit has to be waited for."""
        position = self._begin_snapshot()
        self.query("COMMIT")
        return position

    def _begin_snapshot(self) -> LogPosition:
        self.query("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        status = self._status("binlog_snapshot_%")
        return binlog_position(status["binlog_snapshot_file"], int(status["binlog_snapshot_position"]))

    def _await_commits(self, noted: SourcePosition, timeout: float) -> None:
        """MySQL writes a transaction to the binlog before it commits it.

        In between, the transaction shows in `gtid_owned`, or without GTIDs in a count of anonymous transactions.
        """
        owned, start, last_end = self._owned_gtids(), time.monotonic(), noted.candidates
        anonymous = True

        def committing() -> str | None:
            nonlocal anonymous, last_end
            owned.intersection_update(self._owned_gtids())
            if anonymous:
                anonymous = any(map(int, self._status("ongoing_anonymous_transaction_count").values()))
            if anonymous:
                # A busy server's count may never touch zero. It commits in the binlog's order, so a log that
                # still grows long after has left the noted transactions behind.
                end, last_end = last_end, self.now().candidates
                anonymous = end == last_end or time.monotonic() - start < _LONGEST_COMMIT_SECONDS
            return "a commit in progress" if owned or anonymous else None

        self._wait(committing, timeout)

    def _owned_gtids(self) -> set[str]:
        [(owners,)] = self.query("SELECT @@global.gtid_owned")
        # As in uuid:7#31:8#40,uuid:2#9, where the thread follows #.
        return set(re.findall(r"\d+#\d+", owners or ""))

    def _status(self, pattern: str) -> dict[str, str]:
        return {str(name).lower(): str(value) for name, value in self.query(f"SHOW STATUS LIKE '{pattern}'")}

    def _describe(self) -> Definition:
        rows = self._records(
            "SELECT column_name AS name, column_type AS type, is_nullable AS nullable, column_default AS initial, "
            "column_default IS NULL AS no_default, extra AS extra, character_set_name AS charset, "
            f"collation_name AS collated FROM information_schema.columns {self._this_table} ORDER BY ordinal_position"
        )
        self.sql = MySQLExpressions({row["name"]: (row["charset"], row["collated"]) for row in rows if row["charset"]})
        columns = tuple(map(self._column, rows))
        indexes: dict[str, list[str]] = {}
        for part in self._records(
            f"SELECT index_name AS name, column_name AS part FROM information_schema.statistics {self._this_table} "
            "AND non_unique = 0 ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index"
        ):
            indexes.setdefault(part["name"], []).append(part["part"])
        return Definition(columns, self._key_among(indexes.values(), columns))

    def _column(self, row: dict[str, str]) -> Column:
        default, extra = None if row["no_default"] == "1" else row["initial"], row["extra"].lower()
        # MariaDB gives a default as SQL; MySQL takes the quotes off a text.
        is_sql = self._mariadb or re.match(r"bit|(var)?binary", row["type"])
        if "generated" in extra or "auto_increment" in extra:
            default, is_sql = "computed()", True
        return MYSQL_DDL.column(
            row["name"],
            re.sub(r"\s*/\*[^']*\*/$", "", row["type"]),  # MariaDB's remarks on how a column is stored
            nullable=row["nullable"] == "YES",
            default_sql=default if is_sql else None,
            default_text=None if is_sql else default,
        )

    def _texts(self, columns: Sequence[Column], extra: Sequence[str], rest: str) -> Iterator[list[pa.Array]]:
        # The driver's cost is per field, so all short values are joined into one field, which Arrow splits again.
        # Doubles are not among them, since MySQL rounds a double to 22 characters when it makes it a string.
        raw = {c.name for c in columns if c.type.kind == "binary" and not c.type.precision}
        long = [column for column in columns if column.name in raw or column.type.kind in ("text", "float", "double")]
        short = [self.sql.text(column) for column in columns if column not in long] + list(extra)
        packed = ", ".join(f"IFNULL({text}, '')" for text in short or ["0"])
        fields = [self.sql.quote(c.name) if c.name in raw else self.sql.text(c) for c in long]
        head = ", ".join([f"CONCAT_WS(',', {packed})", *fields])
        with self._execute(f"SELECT {head} {rest}") as cursor:
            while rows := _fetch(cursor):
                first, *others = (pa.array(values, pa.binary()) for values in zip(*rows, strict=True))
                parts = pc.split_pattern(first.cast(pa.string()), ",")
                shorts = (_empty_as_null(pc.list_element(parts, index)) for index in range(len(short)))
                longs = map(_as_streamed, long, others)
                yield [next(longs if column in long else shorts) for column in columns] + list(shorts)
            warned = cursor.warning_count
        if warned and any(warning[1] == _PACKET_OVERFLOW for warning in self.query("SHOW WARNINGS")):
            raise TableStopped(
                f"A value of {self.name} is too long for the server to send.", "Raise the server's max_allowed_packet."
            )

    @property
    def _this_table(self) -> str:
        schema, table = map(self.sql.string, (self.address.schema, self.address.table))
        return f"WHERE table_schema = {schema} AND table_name = {table}"

    @property
    def _mariadb(self) -> bool:
        return is_mariadb(self._connect())

    @property
    def _says_replica(self) -> bool:
        """Whether its statements have the words replica and source, in place of slave and master."""
        return not self._mariadb and self._version >= (8, 0, 26)

    @property
    def _version(self) -> tuple[int, ...]:
        version = self._connect().get_server_info()
        return tuple(map(int, re.findall(r"\d+", version)[:3]))

    def _records(self, sql: str) -> list[dict[str, str]]:
        with self._execute(sql) as cursor:
            names = [field[0] for field in cursor.description]
            return [{n: _decoded(v) or "" for n, v in zip(names, row, strict=True)} for row in cursor.fetchall()]

    def _connect(self) -> "Connection[SSCursor]":
        if self._connection:
            return self._connection
        with explaining(self.address):
            connection = self._connection = connect(self.address)
        self._check_server()
        return connection

    @contextmanager
    def _execute(self, sql: str) -> Iterator[SSCursor]:
        cursor = self._connect().cursor()
        try:
            with explaining(self.address):
                cursor.execute(sql)
                yield cursor
        except BaseException:
            self.close()
            raise


def _decoded(value: bytes | None) -> str | None:
    return None if value is None else value.decode()


def _fetch(cursor: SSCursor) -> list[tuple[bytes | None, ...]]:
    rows, size = [], 0
    for row in cursor.fetchall_unbuffered():
        rows.append(row)
        size += sum(map(len, filter(None, row)))
        if size > BATCH_BYTES or len(rows) == BATCH_ROWS:
            break
    return rows


def _empty_as_null(texts: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(texts, ""), None, texts)


def _as_streamed(column: Column, values: pa.Array) -> pa.Array:
    return compact_json(values.cast(pa.string())) if column.declared == "json" else values
