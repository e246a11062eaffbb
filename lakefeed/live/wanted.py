"""The rows that a live table should hold: the current rows, with the table's `transform` applied."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
from msgspec.structs import replace

from lakefeed import sql
from lakefeed.config import Table
from lakefeed.config.targets import Transform
from lakefeed.lake.live import LiveSchema
from lakefeed.lake.merged import OWN_COLUMNS
from lakefeed.table.duckdb_session import explaining_bad_values
from lakefeed.table.feed.query import derived_columns
from lakefeed.table.following import Step
from lakefeed.table.model import DELETED
from lakefeed.table.transformed import explaining_failures, published_columns, transform_outputs, transformed
from lakefeed.transforms import select
from lakefeed.transforms.typed_columns import typed_columns


class WantedRows:
    def __init__(self, table: Table, step: Step, connection: duckdb.DuckDBPyConnection) -> None:
        self._table, self._step, self._db = table, step, connection
        self._plan = plan = step.current.plan
        self._outputs = transform_outputs(
            connection, table, table.transform or Transform(), plan.columns, plan.key_names
        )
        self.schema = self._schema()
        self._untransformed = ""  # the SQL of the rows that were last asked for

    def all_rows(self) -> str:
        plan, self._untransformed = self._plan, self._step.current.rows()
        if transform := self._table.transform:
            return transformed(self._db, self._table, transform, plan.columns, plan.key_names, self._untransformed)
        return self._untransformed

    def changes(self) -> str:
        """The touched rows, with `DELETED`. A row that does not match `where` counts as deleted."""
        self._untransformed = self._step.changes()
        if (transform := self._table.transform) is None:
            return self._untransformed
        select.add_hashes(self._db, transform)
        matches = select.condition(transform, [field.name for field in self._plan.fields], typed_columns(self._table))
        is_gone = f"CASE WHEN {DELETED} THEN true ELSE NOT {matches} END"
        values = []
        for output in self._outputs:
            # An expression under `add` may fail on a row that is gone.
            value = select.value(output)
            value = value if output.name in self.schema.key else f"CASE WHEN NOT {DELETED} THEN {value} END"
            values.append(f"{value} AS {sql.identifier(output.name)}")
        marked = f"SELECT * REPLACE ({is_gone} AS {DELETED}) FROM ({self._untransformed})"
        return f"SELECT {', '.join(values + OWN_COLUMNS.names)}, {DELETED} FROM ({marked})"

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        """DuckDB fails alike on a value that does not fit its column, and on an expression of the transform."""
        try:
            yield
        except (duckdb.Error, OSError):
            with explaining_bad_values(self._table.name, [field.name for field in self._plan.fields]):
                if self._table.transform is None or not self._untransformed:
                    raise
                self._db.sql(f"SELECT max(hash(COLUMNS(*))) FROM ({self._untransformed})").fetchall()
            with explaining_failures(self._table):
                raise

    def _schema(self) -> LiveSchema:
        plan = self._plan
        key, is_unique = [], True
        for name in plan.key_names:
            made = [output for output in self._outputs if output.source == name]
            distinct = [output for output in made if output.keeps_values_distinct]
            key += [output.name for output in (distinct or made)[:1]]
            is_unique = is_unique and bool(distinct)
        key = (key or ["_order"]) + (["_shard"] if len(plan.shards) > 1 else [])
        columns = published_columns(self._outputs, plan.columns)
        return replace(LiveSchema.of(columns, key, is_unique), derived=derived_columns(self._table, columns))
