"""Finds what would stop a table's next merge, and publishes nothing."""

import time
from contextlib import closing, suppress
from dataclasses import replace

from lakefeed import sql
from lakefeed.config import Config, Table
from lakefeed.errors import TableStopped
from lakefeed.lake.merged import MergeCursor, MergedTable
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.merge.job import Merger
from lakefeed.table.dialects.duckdb import DuckDBDialect
from lakefeed.table.duckdb_session import explaining_bad_values, open_duckdb
from lakefeed.table.healing_checks import check_for_healing
from lakefeed.table.plan import Plan
from lakefeed.table.whole_rows.current import CurrentWholeRows
from lakefeed.table_models import model_of

_REST_PER_SECOND_OF_READING = 20
_ABOVE_EVERY_ORDER = b"\xff" * 32


class MergeChecks:
    """Serves one table, and remembers how far its rows have passed.

    The checks that read no rows run at each call. All unmerged rows are read at the first call and when the columns
    change. Otherwise only the rows since the last call are, unless they need an earlier row, as an unchanged value
    does. Then all are read again, but for at most a twentieth of the time.
    """

    def __init__(self, config: Config, store: Store, table: Table) -> None:
        self._config, self._store, self._table = config, store, table
        self._passed_shape: object = None
        self._passed_stamp = 0
        self._rest_until = 0.0

    def forget(self) -> None:
        """The next call reads all unmerged rows."""
        self._passed_shape = None

    def require_passing(self) -> bool:
        """Raises what the merge would. Returns False if it has put off reading some rows until a later call."""
        table, merged = self._table, MergedTable(self._store, self._table.name)
        raw = RawTable(self._store, table.name)
        with closing(Merger(self._config, self._store, dry_run=True)) as merger:
            plan = merger.checked_plan(table, raw, merged)
        if plan is None:
            return True
        shape = _shape(plan, raw)
        if shape != self._passed_shape or not self._new_rows_pass_alone(plan, raw, merged):
            if shape == self._passed_shape and time.monotonic() < self._rest_until:
                return False
            self.forget()
            began = time.monotonic()
            model_of(table).check_rows(self._config, table, raw, plan)
            check_for_healing(self._config, table, raw, plan)
            self._require_values(plan, raw, merged)
            self._rest_until = time.monotonic() + _REST_PER_SECOND_OF_READING * (time.monotonic() - began)
        self._passed_shape, self._passed_stamp = shape, plan.cursor.stamp
        return True

    def _new_rows_pass_alone(self, plan: Plan, raw: RawTable, merged: MergedTable) -> bool:
        new = [file for file in plan.pending if file.stamp > self._passed_stamp]
        if new and any(field.unknown or field.old_labels for field in plan.fields):  # A late row may be an older one.
            return False
        # A fold puts older rows into a new file. They are passed over as if a merge had them.
        passed = MergeCursor(self._passed_stamp)
        alone = replace(plan, pending=new, remembered=[], base=None, merged=passed, earliest=_ABOVE_EVERY_ORDER)
        with suppress(TableStopped):
            self._require_values(alone, raw, merged)
            return True
        return False

    def _require_values(self, plan: Plan, raw: RawTable, merged: MergedTable) -> None:
        """Makes each value that the merge would make. A model without layouts has none that a source could mend."""
        converts_base = plan.base is not None and plan.columns != plan.base.manifest.columns
        if not (plan.layouts and (plan.pending or converts_base)):
            return
        with open_duckdb(self._config, self._store) as db, explaining_bad_values(plan.table):
            rows = CurrentWholeRows(plan, raw, merged.whole(), db, DuckDBDialect()).rows()
            changed = (
                f"_order >= {DuckDBDialect().binary(plan.earliest)}" if plan.base and not converts_base else "true"
            )
            values = ", ".join(sql.identifier(field.name) for field in plan.fields)
            db.sql(f"SELECT max(hash({values})) FROM ({rows}) WHERE {changed}").fetchall()


def _shape(plan: Plan, raw: RawTable) -> object:
    """While this stays the same, the rows that have passed go on passing."""
    doubted = [(field.name, field.old_labels) for field in plan.fields if field.unknown or field.old_labels]
    unsent = plan.declarations.unsent_changes() if plan.declarations else []
    return raw.state.generation, raw.state.schema_ids, plan.shards, plan.columns, plan.key, doubted, unsent
