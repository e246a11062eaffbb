"""The rows that a target should hold, as SQL over the live table."""

from collections.abc import Sequence

import duckdb
import pyarrow as pa

from lakefeed import sql
from lakefeed.config import Table
from lakefeed.config.targets import TargetSettings, Transform
from lakefeed.errors import UsageError
from lakefeed.lake.follower_position import FollowerPosition
from lakefeed.lake.store import Store
from lakefeed.model import values
from lakefeed.model.types import Column
from lakefeed.replicate.targets.base import EXPIRES, EXPIRIES, WRITE_TIMES, TargetLayout
from lakefeed.table.following import Step, digest
from lakefeed.table.model import DELETED, CurrentRows
from lakefeed.table.transformed import transform_outputs
from lakefeed.table_models import model_of
from lakefeed.transforms import select
from lakefeed.transforms.expressions import binding
from lakefeed.transforms.hashes import identity
from lakefeed.transforms.typed_columns import typed_columns

_TIME_COLUMNS = (WRITE_TIMES, EXPIRIES, EXPIRES)
# The settings that change how a row is stored, so that an edit of one must write every row again.
_ENCODING_SETTINGS = {"attributes", "sets", "nested", "ttl", "compress", "offload", "types", "truncate_timestamps"}


class RowMapping:
    """How the table's rows become the target's. `db` has the functions of `open_duckdb` and `add_hashes`."""

    def __init__(self, table: Table, target: TargetSettings, db: duckdb.DuckDBPyConnection, live: CurrentRows) -> None:
        self.live, self.plan, self.target, self._db = live, live.plan, target, db
        self.has_write_times = model_of(table).has_write_times
        unread = self.live.no_rows(write_times=True)
        self.stamp, self.generation = self.live.raw.state.stamp, self.live.raw.state.generation
        self._types = self._schema_of(unread)
        transform = target.transform or Transform()
        names = [item.name for item in self.plan.fields]
        self._primary = [self.plan.fields[at].name for at in self.plan.key]
        outputs = transform_outputs(db, table, transform, self.plan.columns, [*self._primary, *self._configured_keys()])
        self._outputs = {output.name: output for output in outputs}
        self._typed = typed_columns(table)
        self._condition = select.condition(transform, names, self._typed)
        if transform.where:
            with binding(select.WHERE):
                self._schema_of(self._select(f"({unread})", [self._condition]))
        self._partition_key, self._sort_key = self._choose_keys()
        self._values = {output.name: select.value(output) for output in outputs}
        self._values |= {name: name for name in _TIME_COLUMNS if self.has_write_times}
        if expiry := self._expiry():
            self._values[EXPIRES] = expiry
        self._schema = self._schema_of(self._select(f"({unread})", self._numbered()))
        self.layout().require("partition_key", self._partition_key)
        self.layout().require("clustering_key" if target.cql else "sort_key", self._sort_key)

    @property
    def signature(self) -> str:
        """Changes with the settings and columns that make the target's rows of the table's."""
        options = (self.target.overwrite, self.target.changes_after, self.target.changes_before)
        return digest(self.rows_from("t"), options)

    @property
    def has_unique_keys(self) -> bool:
        """True if no two rows can have one key in the target."""
        parts = [self._outputs[name] for name in self.layout().key]
        distinct = {part.source for part in parts if part.keeps_values_distinct}
        return len(self.plan.shards) == 1 and distinct >= set(self._primary)

    def layout(self, written_before: Sequence[str] = ()) -> TargetLayout:
        schema = pa.schema([(name, self._schema[at].type) for at, name in enumerate(self._outputs)])
        return TargetLayout(
            schema=schema,
            partition_key=self._partition_key,
            sort_key=self._sort_key,
            declared=self._source_types(),
            retired=[name for name in written_before if name not in self._outputs],
            has_null_elements=self._has_null_elements,
            carries_times=self.has_write_times,
        )

    def all_rows(self) -> str:
        return self.rows_from(f"(SELECT *, false AS {DELETED} FROM ({self._rows()}))")

    def changed_since(self, stamp: int, expired_after_ms: int) -> str:
        """The rows that raw's commits after `stamp` touched, and those that lost a value to a TTL since that time."""
        changes = self.live.changed_since(stamp, write_times=True, expired_after_ms=expired_after_ms)
        return self.rows_from(f"({changes})")

    def rows_from(self, live: str) -> str:
        """The SQL that gives the values of the rows of `live` as v0, v1, ..., and these columns.

        id, slot    the source's key and the target's, as text
        keyed       no column of the target's key is null
        wanted      the row is neither `deleted` nor filtered out
        changed_ms  the time of its last change
        digest      of its values, for the ledger; `size` is about their bytes
        """
        key = [self._values[name] for name in self.layout().key]
        shard = ["_shard"] if len(self.plan.shards) > 1 else []
        id = _as_list(shard + [sql.identifier(name) for name in self._primary])
        # Where DynamoDB joins several columns into one key, another separator moves every row.
        joins_columns = len(self._partition_key) > 1 or len(self._sort_key) > 1
        separator = [sql.literal(self.target.dynamodb.separator)] if self.target.dynamodb and joins_columns else []
        keyed = " AND ".join(f"{value} IS NOT NULL" for value in key)
        # A null adds nothing to the text, so a new empty column rewrites no row.
        cells = [
            f"{sql.literal(f'|{name}=')} || replace(CAST(v{at} AS VARCHAR), '|', '||')"
            for at, name in enumerate(self._values)
        ]
        salt = digest(self.target.store.model_dump(include=_ENCODING_SETTINGS, exclude_defaults=True), self._hashes())
        facts = [
            f"{id} AS id",
            f"{keyed} AS keyed",
            f"CASE WHEN {keyed} THEN {_as_list(key + separator)} ELSE 'no key ' || {id} END AS slot",
            f"NOT {DELETED} AND {self._condition} AS wanted",
            f"{DELETED} AS deleted",
            "_ts_ms AS changed_ms",
        ]
        rows = self._select(live, [*self._numbered(), *facts])
        return f"""(SELECT * EXCLUDE (text), md5_number_lower(text) AS digest, strlen(text) AS size
            FROM (SELECT *, concat('{salt}', id, {", ".join(cells)}) AS text FROM ({rows})))"""

    def values_of(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The values of a batch from `rows_from`, under their own names."""
        return batch.select([f"v{at}" for at in range(len(self._values))]).rename_columns(list(self._values))

    def _rows(self) -> str:
        return self.live.rows(write_times=True)

    def _select(self, live: str, expressions: list[str]) -> str:
        return f"SELECT {', '.join(expressions)} FROM {live} AS live"

    def _numbered(self) -> list[str]:
        return [f"{value} AS v{at}" for at, value in enumerate(self._values.values())]

    def _schema_of(self, query: str) -> pa.Schema:
        return self._db.sql(f"FROM ({query}) LIMIT 0").to_arrow_table().schema

    def _hashes(self) -> list[str]:
        return [identity(output.hash) for output in self._outputs.values() if output.hash]

    def _configured_keys(self) -> list[str]:
        return [*self.target.store.partition_key, *(self.target.sort_key or ())]

    def _choose_keys(self) -> tuple[list[str], list[str]]:
        """The target's partition key and sort key: as configured, or else from the source's primary key."""
        partition, sort = self.target.store.partition_key, self.target.sort_key
        if partition and sort is not None:
            return partition, sort
        primary = []
        for name in self._primary:
            made = [output.name for output in self._outputs.values() if output.source == name]
            if not made:
                raise UsageError(
                    f"The transform leaves out the key column {name!r}.", "Keep it, or choose both keys of the target."
                )
            primary.append(made[0])
        width = len(self.live.partition_key)
        partition = partition or [name for name in primary if name not in (sort or ())][:width]
        if not partition:
            raise UsageError("No column is left for the target's partition key.", "Set `partition_key`.")
        return partition, [name for name in primary if name not in partition] if sort is None else sort

    def _expiry(self) -> str | None:
        """The SQL for a row's expiry in epoch seconds, if `ttl` gives one."""
        ttl = self.target.store.ttl
        if ttl is None or (EXPIRES in self._values and not ttl.column and not ttl.after):
            return None
        if ttl.column is None and not ttl.after:
            raise UsageError("With this `ttl`, every row would expire at once.", "Give it `after`, `column` or both.")
        start = "_ts_ms // 1000"
        if ttl.column:
            type = self._types.field(ttl.column).type if ttl.column in self._types.names else pa.null()
            column = sql.identifier(ttl.column)
            if typed := self._typed.get(ttl.column):
                column, type = typed.value, typed.type.arrow()
            if not (pa.types.is_temporal(type) or values.is_number(type)):
                raise UsageError(f"`ttl.column` names {ttl.column!r}.", "Name a column of times or of epoch seconds.")
            start = column if values.is_number(type) else f"epoch({column})"
        return f"CAST(ceil({start}) AS BIGINT) + {int(ttl.after.total_seconds())}"

    def _source_types(self) -> dict[str, Column]:
        declared = self.live.source_types()
        plain = (name for name, made in self._outputs.items() if not (made.hash or made.computed))
        return {name: declared[name] for name in plain if name in declared}

    def _has_null_elements(self, name: str) -> bool:
        column = self._values[name]
        return bool(
            self._db.sql(f"FROM ({self._rows()}) WHERE list_count({column}) < len({column}) LIMIT 1").fetchall()
        )


class DesiredRows(RowMapping):
    """The table as of the moment it is opened. That raises if its rows are in doubt."""

    def __init__(
        self,
        lake: Store,
        table: Table,
        target: TargetSettings,
        db: duckdb.DuckDBPyConnection,
        position: FollowerPosition | None = None,
    ) -> None:
        self.step = Step(model_of(table), lake, table, db, position)
        self.opened_ms = self.step.opened_ms
        super().__init__(table, target, db, self.step.current)


def _as_list(expressions: list[str]) -> str:
    return f"CAST(to_json([{', '.join(f'CAST({value} AS VARCHAR)' for value in expressions)}]) AS VARCHAR)"
