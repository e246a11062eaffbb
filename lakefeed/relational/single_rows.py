"""Reads a few chosen rows of a shard from the source, and commits them as corrections."""

import time
from collections.abc import Sequence
from contextlib import closing

import pyarrow as pa
from msgspec.structs import replace

from lakefeed import clock, sql
from lakefeed.connectors import KeyRange, Source
from lakefeed.connectors.sql_source import SqlSource
from lakefeed.debezium.order import order_bytes
from lakefeed.errors import NotReady, TableStopped
from lakefeed.lake.erasures import ErasureFence
from lakefeed.lake.keys_in_doubt import CLOCK_SKEW_MS, KeyInDoubt, KeysInDoubt
from lakefeed.model.types import Column
from lakefeed.relational.verify import intervals, values
from lakefeed.relational.verify.look_up import fetch_source_rows
from lakefeed.relational.verify.repair import Corrections
from lakefeed.relational.verify.replica import await_replica
from lakefeed.relational.verify.source_pass import SourcePass, rows_in_a_chunk
from lakefeed.remedies import LoadShards, ReadRows, ReadRowsInDoubt
from lakefeed.table.access.base import RowsRead, TableSourceAccess
from lakefeed.table.access.comparison import VerifyContext
from lakefeed.table.dialects.duckdb import DuckDBDialect
from lakefeed.table.duckdb_session import lazily_first, with_zone
from lakefeed.table.model import CurrentRows
from lakefeed.table.source_shards import log_of, place_at, sources_by_shard
from lakefeed.table.whole_rows.current import LOST, current_whole_rows

_PLAIN_KINDS = ("int8", "int16", "int32", "int64", "text")  # which every message spells alike


def read_single_rows(access: TableSourceAccess, context: VerifyContext, wanted: ReadRows | ReadRowsInDoubt) -> RowsRead:
    lake = current_whole_rows(access.store, access.table, context.db, forgiving=True)
    if lake is None:
        raise _needs_load(access.table.name, (), "The lake holds none of its rows yet")
    result = RowsRead()
    if isinstance(wanted, ReadRows):
        if wanted.values:
            with closing(_source_of(access, lake, wanted.shard)) as source:
                read = _ShardRead(access, context, lake, wanted.shard, source)
                read.choose_by_values(wanted.columns, wanted.values)
                read.commit(result)
        return result

    lazily_first(lambda lazily: context.db.execute(f"CREATE OR REPLACE TABLE lost AS {_lost_values(lake, lazily)}"))
    for (shard,) in context.db.sql("SELECT DISTINCT _shard FROM lost ORDER BY 1").fetchall():
        with closing(_source_of(access, lake, shard)) as source:
            read = _ShardRead(access, context, lake, shard, source)
            read.choose_from("lost")
            read.commit(result)
    fence, in_doubt = ErasureFence(access.store, access.table.name), KeysInDoubt(lake.raw)
    unclear = in_doubt.unread()
    for shard, partition in sorted({(key.shard, key.partition) for key in unclear}):
        own = [key for key in unclear if (key.shard, key.partition) == (shard, partition)]
        with closing(_source_of(access, lake, shard)) as source:
            read = _ShardRead(access, context, lake, shard, source, max(key.sent_ms for key in own))
            read.choose_raw_keys(own)
            read.commit(result)
        fence.require_no_erasure_since()  # or the note would get an erased key back
        in_doubt.record_read(own, read.place)
    return result


class _ShardRead:
    """Notes its place in the log when it is made. The `choose` methods gather keys in the table `chosen`."""

    def __init__(
        self,
        access: TableSourceAccess,
        context: VerifyContext,
        lake: CurrentRows,
        shard: str,
        source: Source,
        unread_record_ms: int = 0,
    ) -> None:
        """`unread_record_ms` is the time of a record that raw does not hold yet, and that the rows must replace."""
        self._config, self._table, self._db, self._progress = access.config, access.table, context.db, context.progress
        self._lake, self._shard, self._source = lake, shard, source
        pairing = self._pairing = intervals.pair_exactly_if_possible(self._db, self._table, lake, source)
        if pairing.missing_in_lake:
            raise self._needs_load(f"The lake lacks its columns {', '.join(pairing.missing_in_lake)}")
        self._pass = SourcePass(self._db, pairing, source, context.limiter, rows_in_a_chunk(source, context))
        wait = context.options.wait
        await_replica(source, lake.raw.state, shard, wait)
        if record_ms := max(unread_record_ms, log_of(lake.raw.state, shard).unplaced_ms):
            self._await_time(record_ms + CLOCK_SKEW_MS, wait)
        self.place = place_at(lake.raw, shard, "repair", source.position(wait))
        self._db.execute(f"CREATE OR REPLACE TABLE chosen ({pairing.key_columns()})")
        self._db.execute(f"CREATE OR REPLACE TABLE matched AS {pairing.source_rows(None)}")

    def choose_from(self, rows: str, condition: str = "true") -> None:
        """`rows` is a relation with the lake's key columns and `_shard`."""
        key = ", ".join(f"live.{sql.identifier(pair.lake.name)}" for pair in self._pairing.key)
        own = f"live._shard = {sql.literal(self._shard)} AND {condition}"
        self._db.execute(f"INSERT INTO chosen SELECT {key} FROM {rows} AS live WHERE {own}")

    def choose_raw_keys(self, keys: Sequence[KeyInDoubt]) -> None:
        """The keys must be of one partition, since only there does every later record sort above theirs."""
        # Raw does not hold their records yet, and those without a position may sort above the server's own.
        after_records = order_bytes.load_after(max(key.order for key in keys), clock.now_ms())
        self.place = replace(self.place, order=max(self.place.order, after_records))
        for schema_id in {key.schema_id for key in keys}:
            texts = [key.row_key for key in keys if key.schema_id == schema_id]
            self._db.register("raw_keys", pa.table({"row_key": texts}))
            decoded = ", ".join(self._decoded(pair.lake, pair.source.name, schema_id) for pair in self._pairing.key)
            self._db.execute(f"INSERT INTO chosen SELECT {decoded} FROM raw_keys")

    def choose_by_values(self, names: Sequence[str], given: Sequence[Sequence[object]]) -> None:
        """The rows that hold one of the values on either side. Those of the source are read at once, into `matched`."""
        db, pairing = self._db, self._pairing
        by_name = {pair.lake.name: pair for pair in pairing.pairs}
        if unknown := [name for name in names if name not in by_name]:
            raise self._needs_load(f"Its column {unknown[0]!r} cannot be read")
        pairs = [by_name[name] for name in names]
        db.register("given_values", pa.table({f"v{at}": own for at, own in enumerate(zip(*given, strict=True))}))
        typed = {
            pair: f"CAST(given_values.v{at} AS {values.sql_type(pair.lake.type)})" for at, pair in enumerate(pairs)
        }
        if set(pairs) == set(pairing.key):
            db.execute(f"INSERT INTO chosen SELECT {', '.join(typed[pair] for pair in pairing.key)} FROM given_values")
            return
        same = (f"{value} IS NOT DISTINCT FROM live.{sql.identifier(pair.lake.name)}" for pair, value in typed.items())
        self.choose_from(f"({self._lake.rows()})", f"EXISTS (FROM given_values WHERE {' AND '.join(same)})")
        if not all(pair.same_text for pair in pairs):  # The source does not know the values in the lake's form.
            return
        if not isinstance(self._source, SqlSource):
            raise self._needs_load("Its rows can be looked up only by their key")
        texts = ", ".join(values.text(pair.lake.type, value) for pair, value in typed.items())
        wanted = db.sql(f"SELECT {texts} FROM given_values").fetchall()
        condition = self._source.sql.among([pair.source for pair in pairs], wanted)
        for span in self._pass.spans(KeyRange(pairing.index)):
            for rows in self._pass.read_matching(span, condition):
                db.execute(f"INSERT INTO matched {pairing.source_rows(rows)}")
            self._progress(self._table.name, self._pass.rows_read, 0)

    def commit(self, result: RowsRead) -> None:
        """Reads the chosen rows, commits them with a delete for each that is gone, and counts them in `result`."""
        db, pairing, key = self._db, self._pairing, self._pairing.key_names
        db.execute(f"CREATE OR REPLACE TABLE chosen AS FROM chosen EXCEPT SELECT {key} FROM matched")
        found = fetch_source_rows(db, self._table, pairing, self._pass, "chosen")
        db.execute(f"INSERT INTO {found} SELECT *, 0 FROM matched ANTI JOIN {found} USING ({key})")
        db.execute(f"INSERT INTO chosen SELECT DISTINCT {key} FROM matched")
        [(keys, gone)] = db.sql(f"""
            SELECT (SELECT count(*) FROM chosen), count(*) FROM (FROM chosen EXCEPT SELECT {key} FROM {found})
        """).fetchall()
        if gone and pairing.key_is_hashed:
            raise self._needs_load("Some of its rows are gone, and the lake holds their keys only as hashes")
        self._progress(self._table.name, self._pass.rows_read, 0)
        if keys:
            corrections = Corrections(self._config, self._table, db, lake=self._lake, pairing=pairing, place=self.place)
            corrections.write("chosen", found, self._pass.chunk_rows)
        result.read += self._pass.rows_read
        result.deleted += gone

    def _decoded(self, published: Column, source_name: str, schema_id: str) -> str:
        """The SQL that reads one column out of `row_key`, whose record may be the first with its schema."""
        layouts = (own for own in self._lake.plan.layouts if (own.shard, own.schema_id) == (self._shard, schema_id))
        sent = next((own.columns.get(published.name) for own in reversed(list(layouts))), None)
        if sent is None:
            if published.type.kind not in _PLAIN_KINDS or source_name not in self._lake.raw.schema(schema_id).key:
                raise self._needs_load("No earlier event shows how its key is to be read")
            sent = Column(source_name, published.type)
        text = f"json_extract_string(row_key, {sql.pointer(sent.name)})"
        return with_zone(DuckDBDialect().decode(text, sent, into=published), published.type)

    def _await_time(self, time_ms: int, timeout: float) -> None:
        """Only time shows that rows are newer than a record which has no position, or which raw does not hold."""
        deadline = time.monotonic() + timeout + CLOCK_SKEW_MS / 1000
        while (now := self._source.now()).time_ms - (now.lag_ms or 0) <= time_ms or now.lag_ms is None:
            if time.monotonic() > deadline:
                raise NotReady(
                    f"{self._source.address.server} has not reached the time of the last record of {self._table.name}.",
                    "Check its clock and, if it is a replica, its replication.",
                )
            time.sleep(0.2)

    def _needs_load(self, why: str) -> TableStopped:
        return _needs_load(self._table.name, (self._shard,), why)


def _lost_values(lake: CurrentRows, lazily: bool) -> str:
    """A query of the keys whose rows have an unchanged value that the lake does not know."""
    plan = lake.plan
    tests = [f"{sql.identifier(field.name)}::VARCHAR = {LOST}" for field in plan.fields if plan.placeholder]
    key = ", ".join(map(sql.identifier, plan.key_names))
    return f"SELECT {key}, _shard FROM ({lake.rows(lazily)}) WHERE {' OR '.join(tests) or 'false'}"


def _source_of(access: TableSourceAccess, lake: CurrentRows, shard: str) -> Source:
    if source := sources_by_shard(access.table, lake.raw).get(shard):
        return source
    raise _needs_load(access.table.name, (), f"Its `source` has no table for the shard {shard}")


def _needs_load(table: str, shards: tuple[str, ...], why: str) -> TableStopped:
    return TableStopped(
        f"Single rows cannot mend {table}. {why}.",
        f"Load it anew with `lakefeed snapshot {table}`.",
        remedy=LoadShards(shards),
    )
