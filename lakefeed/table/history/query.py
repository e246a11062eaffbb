"""The type 2 table as SQL for DuckDB and Spark: each change of a key is a version, which lasts until the next.

Versions follow the database's order, but the source's clock can step back from one change to the next. So a version
begins at the earliest time among itself and all the later changes of its key. That way the versions that are valid at
a moment are the same rows that a merge with that cutoff gives: for each key, the latest change timed before it.

Until `named` publishes them, versions have the columns in `version`. `_from` and `_until` are in milliseconds, and
`_until` is null while the version is open.
"""

import hashlib
from collections.abc import Callable, Collection

from lakefeed.debezium.order import Rank
from lakefeed.lake.raw_state import Floor
from lakefeed.model.types import Type
from lakefeed.table.current_rows import CurrentRowsQuery
from lakefeed.table.dialects.base import HistoryDialect
from lakefeed.table.history.plan import ADDED_COLUMNS, HistoryPlan
from lakefeed.table.schema.layouts import Layout

_OPEN = 1 << 62  # stands for the end of a version that is still valid


class HistoryQuery(CurrentRowsQuery):
    sql: HistoryDialect

    def __init__(self, history: HistoryPlan, dialect: HistoryDialect) -> None:
        super().__init__(history.plan, dialect)
        self.history = history
        self.version = [*self.values, "_from", "_until", "_op", "_unknown", "_shard", "_ts_ms", "_order"]
        self._flags = [f"m{at}" for at in self._may_be_unchanged] + [f"n{at}" for at in self._null_rules]

    def placed(self, changes: str) -> str:
        """Changes as `versions` takes them, with the `_place` that sorts them."""
        columns = [*self.row, "_op", "_source_ms", *self._flags]
        return f"SELECT {', '.join(columns)}, {self._place()} AS _place FROM {changes} AS changes"

    def resumed(self, open_versions: str, applied: dict[str, list[Floor]]) -> str:
        """Open versions as `versions` takes them, each in place of all its key's changes so far.

        They have outlived the floors that are `applied`, so they are placed above those.
        """
        lowest = self.by_shard({shard: self.sql.binary(order_above(own)) for shard, own in applied.items()}, "_order")
        columns = [*self.row, "_op", "_from AS _source_ms", *(f"false AS {flag}" for flag in self._flags)]
        return f"SELECT {', '.join(columns)}, greatest({self._place()}, {lowest}) AS _place FROM {open_versions} AS own"

    def versions(self, placed: str) -> str:
        """`placed` must hold the whole story of each of its keys, from `placed` and `resumed`.

        The steps fill in unchanged values, drop repeated events, give each change the time at which the next replaces
        it, and join a snapshot row to the version before it if nothing changed.
        """
        key, values = ", ".join(self.key), ", ".join(self.values)
        in_order = f"PARTITION BY {key} ORDER BY _place"
        later = f"{in_order} DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
        image = self.sql.struct({name: name for name in [*self.values, "_unknown"]})
        return f"""
            WITH whole AS ({self._whole_images(placed, in_order)}),
            paired AS (
                SELECT *, lead(_order) OVER (
                    PARTITION BY {key}, _source_ms, _op, {self.sql.fingerprint.format(values)} ORDER BY _order
                ) AS _repeat_order
                FROM whole
            ),
            replaced AS (
                SELECT *, least({self._emptied_ms()}, min(_source_ms) OVER ({later})) AS _to
                FROM paired WHERE NOT coalesce({self.is_repeated("_order", "_repeat_order")}, false)
            ),
            timed AS (SELECT *, least(_source_ms, _to) AS _from FROM replaced),
            -- A snapshot that finds a row as it was starts no version.
            linked AS (
                SELECT *, coalesce(_op = 'r' AND lag(_op) OVER own <> 'd' AND lag(_to) OVER own = _from
                    AND {self.sql.same(f"lag({image}) OVER own", image)}, false
                    ) AS _continues, lag(_to) OVER own AS _previous_to
                FROM timed WINDOW own AS ({in_order})
            ),
            ended AS (
                SELECT *, nullif(coalesce(
                    min(CASE WHEN NOT _continues THEN _previous_to END) OVER ({later}),
                    first_value(_to) OVER ({in_order} DESC)
                ), {_OPEN}) AS _until
                FROM linked
            )
            SELECT {", ".join(self.version)} FROM ended WHERE _op <> 'd' AND NOT _continues
        """

    def stored(self, files: str, names: Collection[str], also: str = "") -> str:
        """The versions in a history table's files, which have the columns `names`. `also` is selected with them."""
        sql = self.sql
        values = [
            sql.stored(f"stored.{sql.identifier(field.name)}", field.type)
            if field.name in names
            else self._default(field)
            for field in self.plan.fields
        ]
        values += [sql.to_millis.format(f"stored.{name}") for name in ("_valid_from", "_valid_to")]
        values += [f"stored.{name}" for name in self.version[len(values) :]]
        columns = [f"{value} AS {name}" for value, name in zip(values, self.version, strict=True)]
        return f"SELECT {', '.join([*columns, also] if also else columns)} FROM {files} AS stored"

    def named(self, versions: str, shown: Callable[[str, Type], str] = lambda value, _: value) -> str:
        values = [*self.values, *map(self.sql.from_millis.format, ("_from", "_until")), "_op", "_unknown"]
        columns = zip(values, [*self.plan.columns, *ADDED_COLUMNS], strict=True)
        named = (f"{shown(value, column.type)} AS {self.sql.identifier(column.name)}" for value, column in columns)
        return f"SELECT {', '.join(named)}, _shard, _ts_ms, _order FROM {versions} AS versions"

    def by_shard(self, values: dict[str, str], otherwise: str, shard: str = "_shard") -> str:
        cases = " ".join(f"WHEN {self.sql.text(name)} THEN {value}" for name, value in values.items())
        return f"CASE {shard} {cases} ELSE {otherwise} END" if values else otherwise

    def is_repeated(self, order: str, later: str, shard: str = "_shard") -> str:
        """The condition that a `later`, equal change repeats this one: it has the same position, or another log's.

        The last of them is kept. So where a compressed transaction of MySQL's sets a row to a, b and a again, all at
        one position, the row ends as a. PostgreSQL's changes at one position differ in their own LSN.
        """

        def alike(first: int, last: int) -> str:
            return f"{self.sql.bytes_of(order, first, last)} = {self.sql.bytes_of(later, first, last)}"

        has_position = f"{self.sql.bytes_of(order, 9, 16)} <> {self.sql.binary(bytes(8))}"
        same_place = alike(1, 16)
        if shards := ", ".join(map(self.sql.text, self.history.shards_with_own_positions)):
            same_place += f" AND ({shard} NOT IN ({shards}) OR {alike(17, 24)})"
        return f"{has_position} AND ({same_place} OR NOT ({alike(1, 8)}))"

    @property
    def leaves_values_out(self) -> str:
        """The condition that a change takes a value from an earlier one."""
        left_out = " OR ".join(f"m{at}" for at in self._may_be_unchanged) or "false"
        return f"NOT ({self._has_no_earlier_row}) AND ({left_out})"

    @property
    def looks_past_nulls(self) -> dict[str, str]:
        """By column, the condition that a change takes a value which may be older than a null before it."""
        return {f"c{at}": f"m{at} AND NOT n{at}" for at in self._null_rules}

    def rows_of(self, layouts: list[Layout]) -> str:
        return " OR ".join(f"({self._rows_of(layout)})" for layout in layouts)

    def reading_digest(self, at: int, layouts: list[Layout], with_unchanged: bool) -> str:
        """A digest of how a column is read from these layouts. While it stays the same, so do their versions' values.

        `with_unchanged` says that some of their rows left values out.
        """
        field = self.plan.fields[at]
        parts = [str(field.type)]
        for layout in layouts:
            if self.is_unreadable_in(at, layout):
                parts.append(f"unreadable from {layout.first!r} to {layout.last!r}")
            elif self.is_sent_in(at, layout):
                parts.append(self.reading(layout, field))
                if with_unchanged and at not in self.plan.key:
                    parts += self._placeholders(layout, field)
                    # A column may come to be listed at any time, which alters no earlier version.
                    if (rule := self._null_rule(layout, field)) and not rule.is_listed:
                        parts += [str(rule.not_null), self._in_doubt(at, "sent", "earlier", "known", "moved")]
            elif not layout.key_only:
                parts.append(self._default(field))
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

    def is_sent_in(self, at: int, layout: Layout) -> bool:
        name = self.plan.fields[at].name
        return name in layout.columns and name not in layout.absent and (at in self.plan.key or not layout.key_only)

    def is_unreadable_in(self, at: int, layout: Layout) -> bool:
        return any(layout_id(own) == layout_id(layout) for own in self.history.unreadable.get(at, ()))

    def _whole_images(self, rows: str, in_order: str) -> str:
        """Fills in the values that were left unchanged. One that cannot be known is null, and named in `_unknown`."""
        sql, carried, values, unknown = self.sql, "", dict(zip(self.values, self.values, strict=True)), []
        for at, field in enumerate(self.plan.fields):
            value, lost = f"c{at}", [self._is_unreadable(at)] if at in self.history.unreadable else []
            if at in self._may_be_unchanged:
                no_value = " OR ".join([f"m{at}", "_op = 'd'", *lost])
                found_value = sql.struct({"sent": f"c{at}", "lost": f"({no_value})", "moved": f"m{at}"})
                found = f"CASE WHEN NOT m{at} OR {self._has_no_earlier_row} THEN {found_value} END"
                carried += f", {sql.last_not_null.format(found)} OVER ({in_order} ROWS UNBOUNDED PRECEDING) AS k{at}"
                value, lost = f"k{at}.sent", [f"coalesce(k{at}.lost, true)"]
            if at in self._null_rules:
                in_doubt = self._in_doubt(at, f"c{at}", value, f"NOT {lost[0]}", f"k{at}.moved")
                value, lost = f"if(n{at}, c{at}, {value})", [f"if(n{at}, {in_doubt}, {lost[0]})"]
            if lost:
                values[f"c{at}"] = f"CASE WHEN NOT ({lost[0]}) THEN {value} END"
                unknown.append(f"CASE WHEN {lost[0]} THEN {sql.text(field.name)} END")
        names = f"nullif(concat_ws(',', {', '.join(unknown)}), '')" if unknown else "NULL"
        return f"""
            SELECT {", ".join(f"{value} AS {name}" for name, value in values.items())},
                CAST({names} AS {sql.type(Type("text"))}) AS _unknown, _shard, _ts_ms, _order, _op, _source_ms, _place
            FROM (SELECT *{carried} FROM {rows} AS placed) AS carried
        """

    def _is_unreadable(self, at: int) -> str:
        """The condition that a row is from a layout in which this column cannot be read."""
        text, binary = self.sql.text, self.sql.binary
        return " OR ".join(
            f"(_shard = {text(layout.shard)} AND _order BETWEEN {binary(layout.first)} AND {binary(layout.last)})"
            for layout in self.history.unreadable[at]
        )

    def _place(self) -> str:
        """The order, but with an export's rows after the events that it covers."""
        binary, rank = self.sql.binary, self.sql.bytes_of("_order", 25, 25)
        cases = [
            f"""WHEN _shard = {self.sql.text(shard)} AND {rank} = {binary(bytes([Rank.LOAD]))}
                AND _order BETWEEN {binary(floor.order)} AND {binary(floor.last_covered_order)}
                THEN {binary(_first_order_after(floor))} || _order"""
            for shard, floors in self.history.floors.items()
            for floor in sorted(floors, key=_first_order_after, reverse=True)
            if floor.last_covered_order > floor.order
        ]
        return f"CASE {' '.join(cases)} ELSE _order END" if cases else "_order"

    def _emptied_ms(self) -> str:
        """When the first truncate or snapshot above a row removed it."""
        cases = [
            f"WHEN _shard = {self.sql.text(shard)} AND _place < {self.sql.binary(_first_order_after(floor))} "
            f"THEN {floor.source_ms}"
            for shard, floors in self.history.floors.items()
            for floor in sorted(floors, key=lambda floor: floor.source_ms)
        ]
        return f"CASE {' '.join(cases)} ELSE {_OPEN} END" if cases else str(_OPEN)


def valid_at(versions: str, moment_ms: int) -> str:
    """For DuckDB, over published columns."""
    moment = f"CAST(epoch_ms({moment_ms}) AS TIMESTAMPTZ)"
    return f"SELECT * FROM ({versions}) WHERE _valid_from <= {moment} AND (_valid_to > {moment} OR _valid_to IS NULL)"


def layout_id(layout: Layout) -> str:
    """Stays the same as the layout gains rows."""
    return f"{layout.shard} {layout.schema_id} {(layout.low or b'').hex()}"


def order_above(floors: list[Floor]) -> bytes:
    """The lowest order that none of these floors removes."""
    return max(map(_first_order_after, floors), default=b"")


def _first_order_after(floor: Floor) -> bytes:
    return floor.last_covered_order + b"\0" if floor.last_covered_order > floor.order else floor.order
