"""The live table of a Cassandra source: the merged records, with the raw changes and the present time applied."""

from functools import cached_property

import duckdb

from lakefeed import sql
from lakefeed.cassandra.table.plan import CellPlan
from lakefeed.cassandra.table.resolve import Resolution
from lakefeed.lake.raw import RawTable
from lakefeed.table.plan import Plan

_TIMES = ", _expires, _write_times, _expiries"


def published(plan: CellPlan, only_key_unless: str = "") -> str:
    """The select list that makes a published row of a record."""
    columns = []
    for at, (value, field) in enumerate(zip(plan.published(), plan.fields, strict=True)):
        if only_key_unless and at not in plan.key:
            value = f"CASE WHEN {only_key_unless} THEN {value} END"
        columns.append(f"{value} AS {sql.identifier(field.name)}")
    return f"{', '.join(columns)}, {sql.literal(plan.shards[0])} AS _shard, _ts_ms, _order"


class CurrentCells:
    """With `times`, rows also have `_write_times` and `_expiries` by column, and `_expires` for the whole row."""

    def __init__(self, plan: Plan, raw: RawTable, connection: duckdb.DuckDBPyConnection) -> None:
        assert isinstance(plan, CellPlan)
        self.plan, self._raw, self._connection = plan, raw, connection
        table = plan.definition
        self.partition_key = [column.name for column in table.partition_key]
        self.clustering_key = [column.name for column in table.clustering]
        self.declared = {
            column.name: column.declared()
            for column, field in zip(table.columns, plan.fields, strict=True)
            if column.type.in_lake() == field.type
        }

    @cached_property
    def records(self) -> str:
        return Resolution(self.plan, self._raw, self._connection).current(self.plan.stored_paths)

    def rows(self, times: bool = False) -> str:
        return f"SELECT {published(self.plan)}{_TIMES * times} FROM {self.records} WHERE _visible"

    def changed_since(self, stamp: int, times: bool = False, expired_after_ms: int | None = None) -> str:
        """Cells expire with no commit, so it also has the rows that lost one after `expired_after_ms`, or `stamp`."""
        expired_after = (stamp if expired_after_ms is None else expired_after_ms) // 1000
        return f"""
            SELECT {published(self.plan, "_visible")}{_TIMES * times}, NOT _visible AS _deleted FROM {self.records}
            WHERE _row <> '' AND (_stamp > {stamp} OR _last_expiry >= {expired_after})
        """
