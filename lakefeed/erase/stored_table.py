"""The table that an erasure works on."""

from contextlib import suppress
from functools import cached_property

import pyarrow as pa
from msgspec.structs import replace

from lakefeed.config import Config, Table
from lakefeed.errors import NotReady, TableStopped
from lakefeed.lake.live_progress import undamaged_state
from lakefeed.lake.merged import MergedTable, StoredColumn, merged_schema
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.model.types import Type, common_type, holds_documents
from lakefeed.table.duckdb_session import open_duckdb
from lakefeed.table.model import CurrentRows
from lakefeed.table.plan import Plan
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.layouts import Layout, layouts_of
from lakefeed.table.schema.renames import Namer
from lakefeed.table_models import model_of


class StoredTable:
    """Its present columns and key are known even while the table is stopped."""

    def __init__(self, config: Config, store: Store, table: Table) -> None:
        self.config, self.store, self.table, self.name = config, store, table, table.name
        self.connection = open_duckdb(config, store)

    @cached_property
    def current(self) -> CurrentRows | None:
        """None if the table has no rows, or is stopped in a way that leaves it without a plan."""
        with suppress(TableStopped, NotReady):
            return model_of(self.table).current(self.store, self.table, self.connection, forgiving=True)
        return None

    @property
    def plan(self) -> Plan | None:
        return self.current.plan if self.current else None

    @property
    def columns(self) -> list[StoredColumn]:
        """The present columns, before any `transform`. There are none if the table has never had a row."""
        return self._columns_and_key[0]

    @property
    def key(self) -> list[str]:
        """Empty in `mode: append`."""
        return self._columns_and_key[1]

    @property
    def key_schema(self) -> pa.Schema:
        """That of `Keys.rows`."""
        schema = merged_schema(self.columns)
        return pa.schema([schema.field(name) for name in (*(self.key or ["_order"]), "_shard")])

    @cached_property
    def holds_documents(self) -> bool:
        raw = self.raw()
        return any(holds_documents(raw.schema(id).columns) for id in raw.state.schema_ids)

    def raw(self) -> RawTable:
        return RawTable(self.store, self.name)

    @cached_property
    def _columns_and_key(self) -> tuple[list[StoredColumn], list[str]]:
        if self.plan:
            return self.plan.columns, self.plan.key_names
        merged = MergedTable(self.store, self.name).whole()
        manifest = merged.manifest(merged.state.current) if merged.state else None
        columns = {column.name: column for column in manifest.columns} if manifest else {}
        layouts = self._layouts()
        for layout in layouts:
            for name, column in layout.columns.items():
                type = Type("text") if column.name in layout.hidden else column.type
                if known := columns.get(name):
                    columns[name] = replace(known, type=common_type(known.type, type) or known.type)
                else:
                    columns[name] = StoredColumn(name, type, layout.source_names.get(name, name))
        if columns:
            return list(columns.values()), manifest.key if manifest else layouts[0].key
        # After a reset, only the live table may be left. With a `transform`, its columns are not the source's.
        if not self.table.transform and (live := undamaged_state(self.store, self.name)):
            return live.schema.columns, [name for name in live.schema.sorted_by if name != "_order"]
        return [], []

    def _layouts(self) -> list[Layout]:
        """Those of raw's rows, the latest first. What stops a table is mostly how they fit together."""
        raw, found = self.raw(), []
        with suppress(TableStopped, NotReady):
            declarations = Declarations(self.table, raw, None)
            namer = Namer(self.table, {name: declarations.statements(name) for name in raw.state.shards})
            for shard in raw.state.shards if model_of(self.table).has_declarations else ():
                found += layouts_of(self.table, raw, shard, declarations, namer, None, None)
        return sorted(found, key=lambda layout: (not layout.key_only, layout.last), reverse=True)
