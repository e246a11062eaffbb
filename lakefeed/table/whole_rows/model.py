"""`WholeRows`, the table model of MySQL, PostgreSQL and any other relational source."""

import copy
from contextlib import suppress

import duckdb

from lakefeed.config import Config, Table
from lakefeed.connectors import source_blocks
from lakefeed.debezium.decoding.base import RecordDecoder
from lakefeed.debezium.decoding.decoder import EnvelopeDecoder
from lakefeed.debezium.decoding.keyless import KeylessDecoder
from lakefeed.debezium.formats.framing import SchemaLookup
from lakefeed.debezium.reshaper import Moments
from lakefeed.errors import LakefeedError
from lakefeed.lake.follower_position import Checked, FollowerPosition
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import Floor
from lakefeed.lake.store import Store
from lakefeed.lake.written_under import require_same_identity
from lakefeed.table.doubts.checks import check_rows, require_right_rows
from lakefeed.table.doubts.doubled_rows import require_none_doubled
from lakefeed.table.duckdb_session import open_duckdb
from lakefeed.table.engines.base import WrittenVersion
from lakefeed.table.engines.duckdb.engine import duckdb_script, merge_on_duckdb
from lakefeed.table.engines.spark.engine import merge_on_spark
from lakefeed.table.engines.spark.script import merge_script
from lakefeed.table.model import CurrentRows, TableModel
from lakefeed.table.plan import Plan
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.mask_edits import require_same_mask
from lakefeed.table.whole_rows.current import current_whole_rows
from lakefeed.table.whole_rows.new_doubts import require_right_changes
from lakefeed.table.whole_rows.plan import make_plan
from lakefeed.transforms.mask_decoder import MaskDecoder


class WholeRows(TableModel):
    name = "rows"
    description = "relational"
    events_replace_rows = True
    has_write_times = False
    has_shards = True
    has_declarations = True
    has_portable_sql = True

    def decoder(self, config: Config, table: Table, raw: RawTable, lookup: SchemaLookup) -> RecordDecoder:
        require_same_identity(table, raw.state)
        require_same_mask(table, raw)
        shards, max_size = raw.state.shards.values(), config.ingest.max_record_size
        decoder = EnvelopeDecoder(table.primary_key, table.debezium, lookup, max_size, source_blocks=source_blocks())
        if table.mask:
            stored = [raw.schema(id) for shard in shards for id in shard.schemas]
            keys = {name for schema in stored for name in schema.key}
            decoder = MaskDecoder(table, lookup, max_size, keys, stored, source_blocks=source_blocks())
        decoder.never_null = table.never_null
        decoder.reshaping.moments = Moments(config.timezone, every_change=table.mode == "history")
        decoder.memory = copy.deepcopy(raw.state.topic_memory)
        with suppress(LakefeedError):  # The merge reports a `ddl` that cannot be read.
            decoder.unchanged_nulls.defined = Declarations(table, raw).current
        if table.mode == "append":
            return KeylessDecoder(decoder)
        if not table.ddl:
            decoder.unchanged_nulls.knows_computed = lambda: Declarations(table, raw).knows_computed()
        return decoder

    def plan(
        self,
        table: Table,
        raw: RawTable,
        merged: MergedTable,
        cutoff_ms: int | None = None,
        resnapshots: dict[str, Floor] | None = None,
    ) -> Plan | None:
        return make_plan(table, raw, merged, cutoff_ms, resnapshots)

    def current(
        self, store: Store, table: Table, connection: duckdb.DuckDBPyConnection, *, forgiving: bool = False
    ) -> CurrentRows | None:
        return current_whole_rows(store, table, connection, forgiving=forgiving)

    def write_version(
        self, config: Config, plan: Plan, raw: RawTable, merged: MergedTable, folder: str, engine: str
    ) -> WrittenVersion:
        merge = merge_on_spark if engine == "spark" else merge_on_duckdb
        return merge(config, plan, raw, merged, folder)

    def merge_sql(self, config: Config, plan: Plan, raw: RawTable, merged: MergedTable, engine: str) -> str:
        if engine == "spark":
            return f"-- {plan.table}, on Spark\n{merge_script(config, plan, raw, merged, merged.new_folder())}"
        heading = f"-- {plan.table}, on DuckDB, which runs this for one range of keys at a time"
        return f"{heading}\n{duckdb_script(config, plan, raw)}"

    def require_right_rows(
        self, table: Table, raw: RawTable, plan: Plan, connection: duckdb.DuckDBPyConnection
    ) -> None:
        if not plan.key:
            require_none_doubled(table, raw, plan, connection)
        require_right_rows(table, raw, plan, connection)

    def require_right_changes(
        self, table: Table, current: CurrentRows, connection: duckdb.DuckDBPyConnection, since: FollowerPosition | None
    ) -> Checked:
        return require_right_changes(table, current.raw, current.plan, connection, since)

    def check_rows(self, config: Config, table: Table, raw: RawTable, plan: Plan, *, remember: bool = False) -> None:
        if not plan.key:
            with open_duckdb(config, raw.store) as connection:
                require_none_doubled(table, raw, plan, connection)
        check_rows(config, table, raw, plan, remember)
