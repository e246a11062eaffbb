"""The one definition of the row changes between two states of a table, as SQL for DuckDB and Spark.

A row has changed if it came, went, or differs in any column but `_ts_ms` and `_order`. Null equals null, NaN equals
NaN, and nested values go by their contents.

    both_sides   the rows of both states, in the later one's columns, named c0, c1, ..., with `_is_new`
    changes      those that have no equal on the other side, with their `_change_type`
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from lakefeed.config import Table
from lakefeed.config.targets import Transform
from lakefeed.lake.delta.feed import CHANGE_TYPE, DELETE, INSERT, UPDATE_POSTIMAGE, UPDATE_PREIMAGE
from lakefeed.lake.merged import StoredColumn
from lakefeed.model.types import Type, common_type
from lakefeed.table.dialects.base import Dialect
from lakefeed.transforms.hashes import identity
from lakefeed.transforms.mask import Mask
from lakefeed.transforms.typed_columns import DOCUMENT

MEMBER_PREFIX = f"{DOCUMENT}:"


@dataclass(frozen=True)
class Rows:
    """One state of a table, or the part of it that may have changed."""

    relation: str  # SQL for a FROM clause, with `columns` and lakefeed's own
    columns: Sequence[StoredColumn]
    key: Sequence[str]  # empty in `mode: append`
    key_is_unique: bool = True  # within a shard; the hash of a key may not be
    derived: Mapping[str, str] | None = None  # what `derived_columns` gave when the rows were made


def derived_columns(table: Table, columns: Sequence[StoredColumn]) -> dict[str, str]:
    """The published columns that do not hold the source's values, each with how it is made.

    The masked members of documents are among them, each as `MEMBER_PREFIX` and its path.
    """
    mask, transform = Mask(table), table.transform or Transform()
    masked = {column.name: how for column in columns if (how := mask.how(column.source_name))}
    computed = dict.fromkeys([*table.columns, *transform.add], "computed")
    if table.columns or {"_id", DOCUMENT} <= {column.source_name for column in columns}:
        masked |= {MEMBER_PREFIX + path: how for path, how in mask.hows.items()}
    return masked | computed | {rule.name: identity(rule) for rule in transform.hash}


class RowChanges:
    def __init__(self, dialect: Dialect, before: Rows, after: Rows) -> None:
        self._sql, self._before, self._after = dialect, before, after
        self._values = [f"c{at}" for at in range(len(after.columns))]
        self._key = [f"c{at}" for at, column in enumerate(after.columns) if column.name in after.key]
        self._may_repeat = not (_tells_rows_apart(before, after.columns) and _tells_rows_apart(after, after.columns))
        self.pairs_by_key = not self._may_repeat and set(before.key) == set(after.key)

    @property
    def identity(self) -> list[str]:
        """Columns of `both_sides`. Rows that differ in them have no bearing on each other's changes."""
        return [*(self._key or self._values), "_shard"]

    def both_sides(self) -> str:
        return f"{self._side(self._before, 'false')}\nUNION ALL\n{self._side(self._after, 'true')}"

    def changes(self, both_sides: str, shown: Callable[[str, Type], str] = lambda value, _: value) -> str:
        change_type = f"""CASE WHEN {self._is_update()}
    THEN CASE WHEN _is_new THEN '{UPDATE_POSTIMAGE}' ELSE '{UPDATE_PREIMAGE}' END
    ELSE CASE WHEN _is_new THEN '{INSERT}' ELSE '{DELETE}' END END"""
        named = [
            f"{shown(self._unless_withheld(value, column), column.type)} AS {self._sql.identifier(column.name)}"
            for value, column in zip(self._values, self._after.columns, strict=True)
        ]
        return f"""SELECT {", ".join(named)}, _shard, _ts_ms, _order, {change_type} AS {CHANGE_TYPE}
FROM ({self._unequal(both_sides)}) AS unequal"""

    def _unequal(self, both_sides: str) -> str:
        """The rows that have no equal on the other side. `_is_paired` if one has a row there that it differs from."""
        row = [*self._values, "_shard"]
        paired_by = self.identity if self.pairs_by_key else row
        if self._may_repeat:  # Of three equal rows before and two after, one went.
            numbered = f"row_number() OVER (PARTITION BY {', '.join(row)}, _is_new ORDER BY _order) AS _copy"
            both_sides, paired_by = f"(SELECT *, {numbered} FROM {both_sides} AS sides)", [*row, "_copy"]

        def same(names: list[str]) -> str:
            return " AND ".join(f"({self._sql.same(f'earlier.{name}', f'later.{name}')})" for name in names)

        is_paired = "(earlier._is_new IS NOT NULL AND later._is_new IS NOT NULL)"
        images = [
            f"CASE WHEN image._is_new THEN later.{name} ELSE earlier.{name} END AS {name}"
            for name in (*row, "_ts_ms", "_order")
        ]
        return f"""SELECT {", ".join(images)}, image._is_new, {is_paired} AS _is_paired
FROM (SELECT * FROM {both_sides} AS sides WHERE NOT _is_new) AS earlier
FULL JOIN (SELECT * FROM {both_sides} AS sides WHERE _is_new) AS later ON {same(paired_by)}
CROSS JOIN (VALUES (false), (true)) AS image(_is_new)
WHERE NOT ({is_paired} AND {same(row)})
    AND CASE WHEN image._is_new THEN later._is_new ELSE earlier._is_new END IS NOT NULL"""

    def _is_update(self) -> str:
        """Where rows can share a key, an update is the only row of its key that went and the only one that came."""
        if self.pairs_by_key or not self._key:
            return "_is_paired"
        by_key = f"OVER (PARTITION BY {', '.join(self.identity)})"
        return f"count(*) {by_key} = 2 AND count(CASE WHEN _is_new THEN 1 END) {by_key} = 1"

    def _unless_withheld(self, value: str, column: StoredColumn) -> str:
        """When a column begins to be hashed, its old values stay out of the feed, unless they identify their rows."""
        before, after = ((rows.derived or {}).get(column.name) for rows in (self._before, self._after))
        withheld = after not in (None, before) and value not in self.identity
        return f"CASE WHEN _is_new THEN {value} END" if withheld else value

    def _side(self, rows: Rows, is_new: str) -> str:
        values = in_columns(self._sql, rows.columns, self._after.columns)
        named = [
            f"{_comparable(value, column.type)} AS {name}"
            for value, column, name in zip(values, self._after.columns, self._values, strict=True)
        ]
        return f"SELECT {', '.join(named)}, _shard, _ts_ms, _order, {is_new} AS _is_new FROM {rows.relation} AS stored"


def in_columns(sql: Dialect, stored: Sequence[StoredColumn], wanted: Sequence[StoredColumn]) -> list[str]:
    """The values of a row that has the columns `stored`, for each of `wanted` by name. A new column is null."""
    types = {column.name: column.type for column in stored}
    return [
        _converted(sql, sql.stored(sql.identifier(column.name), old), old, column.type)
        if (old := types.get(column.name))
        else "NULL"
        for column in wanted
    ]


def _converted(sql: Dialect, value: str, old: Type, new: Type) -> str:
    """A plain cast, as a reader of the feed would make. Null if it fails, as it may after a rollback or a snapshot."""
    if old.arrow() == new.arrow():
        return value
    if common_type(old, new) == new:
        return f"CAST({value} AS {sql.type(new)})"
    kinds = {old.element.kind, new.element.kind}
    if bool(old.item) != bool(new.item) or kinds & {"binary", "array", "map", "struct"}:
        return "NULL"
    text = Type("array", item=Type("text")) if new.item else Type("text")
    return f"TRY_CAST(CAST({value} AS {sql.type(text)}) AS {sql.type(new)})"


def _comparable(value: str, type: Type) -> str:
    """A map's entries have no order of their own. Only Cassandra has maps, and it merges on DuckDB."""
    return f"map_from_entries(list_sort(map_entries({value})))" if type.kind == "map" and value != "NULL" else value


def _tells_rows_apart(rows: Rows, columns: Sequence[StoredColumn]) -> bool:
    """True if no two of the rows are equal once they are in these columns."""
    kept = {(column.name, column.type) for column in columns}
    key = {(column.name, column.type) for column in rows.columns if column.name in rows.key}
    return rows.key_is_unique and bool(key) and key <= kept
