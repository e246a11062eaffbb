"""The type 2 table as DuckDB SQL: each change of a key is a version, which lasts until the next.

Versions follow the database's order, but the source's clock can step back from one change to the next. So a version
begins at the earliest time among itself and all the later changes of its key. That way the versions that are valid at
a moment are the same rows that a merge with that cutoff gives: for each key, the latest change timed before it.
"""

from lakefeed.debezium.order import Rank
from lakefeed.lake.raw_state import Floor
from lakefeed.table.current_rows import CurrentRowsQuery
from lakefeed.table.dialects.duckdb import DuckDBDialect
from lakefeed.table.duckdb_session import with_zone
from lakefeed.table.history.plan import ADDED_COLUMNS, HistoryPlan

_OPEN = 1 << 62  # stands for the end of a version that is still valid


class HistoryQuery(CurrentRowsQuery):
    def __init__(self, history: HistoryPlan) -> None:
        super().__init__(history.plan, DuckDBDialect())
        self._history = history

    def versions(self, changes: str, zoned: bool = False) -> str:
        """`changes` must hold all the changes of each of its keys. `zoned` gives instants their time zone.

        The steps fill in unchanged values, drop repeated events, give each change the time at which the next replaces
        it, and join a snapshot row to the version before it if nothing changed.
        """
        key, values = ", ".join(self.key), ", ".join(self.values)
        in_order = f"PARTITION BY {key} ORDER BY _place"
        added = ["epoch_ms(_from)", f"epoch_ms(nullif(_until, {_OPEN}))", "_op", "_unknown"]
        columns = zip([*self.values, *added], [*self.plan.columns, *ADDED_COLUMNS], strict=True)
        named = (f"{with_zone(v, c.type) if zoned else v} AS {self.sql.identifier(c.name)}" for v, c in columns)
        return f"""
            WITH placed AS (SELECT *, {self._place()} AS _place FROM {changes}),
            whole AS ({self._whole_images("placed", in_order)}),
            once AS (
                SELECT *, lead(_order) OVER (
                    PARTITION BY {key}, _source_ms, _op, hash({values}) ORDER BY _order
                ) AS _repeat_order
                FROM whole QUALIFY NOT coalesce({self._is_repeated()}, false)
            ),
            timed AS (
                SELECT *, least({self._emptied_ms()}, min(_source_ms) OVER (
                        {in_order} DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
                    )) AS _to,
                    least(_source_ms, _to) AS _from
                FROM once
            ),
            -- A snapshot that finds a row as it was starts no version.
            linked AS (
                SELECT *, coalesce(_op = 'r' AND lag(_op) OVER own <> 'd' AND lag(_to) OVER own = _from
                    AND lag(row({values}, _unknown)) OVER own IS NOT DISTINCT FROM row({values}, _unknown), false
                    ) AS _continues, lag(_to) OVER own AS _previous_to
                FROM timed WINDOW own AS ({in_order})
            ),
            ended AS (
                SELECT *, coalesce(min(CASE WHEN NOT _continues THEN _previous_to END) OVER (
                        {in_order} DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
                    ), first_value(_to) OVER ({in_order} DESC)) AS _until
                FROM linked
            )
            SELECT {", ".join(named)}, _shard, _ts_ms, _order FROM ended
            WHERE _op <> 'd' AND NOT _continues ORDER BY {", ".join(f"ended.{name}" for name in self.key)}, ended._place
        """

    def _whole_images(self, rows: str, in_order: str) -> str:
        """Fills in the values that were left unchanged. One that cannot be known is null, and named in `_unknown`."""
        carried, values, unknown = "", dict(zip(self.values, self.values, strict=True)), []
        for at, field in enumerate(self.plan.fields):
            value, lost = f"c{at}", [self._is_unreadable(at)] if at in self._history.unreadable else []
            if at in self._may_be_unchanged:
                # An insert or a delete ends the search: what came before it belonged to another row.
                no_value = " OR ".join([f"m{at}", "_op = 'd'", *lost])
                found_value = f"{{'value': c{at}, 'lost': {no_value}, 'moved': m{at}}}"
                found = f"CASE WHEN NOT m{at} OR _op IN ('c', 'd') THEN {found_value} END"
                carried += f", last_value({found} IGNORE NULLS) OVER ({in_order} ROWS UNBOUNDED PRECEDING) AS k{at}"
                value, lost = f"k{at}.value", [f"coalesce(k{at}.lost, true)"]
            if at in self._null_rules:
                in_doubt = self._in_doubt(at, value, f"NOT {lost[0]}", f"k{at}.moved")
                value, lost = f"CASE WHEN NOT n{at} THEN {value} END", [f"if(n{at}, {in_doubt}, {lost[0]})"]
            if lost:
                values[f"c{at}"] = f"CASE WHEN NOT ({lost[0]}) THEN {value} END"
                unknown.append(f"CASE WHEN {lost[0]} THEN {self.sql.text(field.name)} END")
        names = f"nullif(concat_ws(',', {', '.join(unknown)}), '')" if unknown else "CAST(NULL AS VARCHAR)"
        return f"""
            SELECT {", ".join(f"{value} AS {name}" for name, value in values.items())}, {names} AS _unknown,
                _shard, _ts_ms, _order, _op, _source_ms, _place
            FROM (SELECT *{carried} FROM {rows})
        """

    def _is_unreadable(self, at: int) -> str:
        """The condition that a row is from a layout in which this column cannot be read."""
        text, binary = self.sql.text, self.sql.binary
        return " OR ".join(
            f"(_shard = {text(layout.shard)} AND _order BETWEEN {binary(layout.first)} AND {binary(layout.last)})"
            for layout in self._history.unreadable[at]
        )

    def _is_repeated(self) -> str:
        """The condition that a later, equal change repeats this one: it has the same position, or another log's.

        The last of them is kept. So where a compressed transaction of MySQL's sets a row to a, b and a again, all at
        one position, the row ends as a. PostgreSQL's changes at one position differ in their own LSN.
        """
        has_position = f"_order[9:16] <> {self.sql.binary(bytes(8))}"
        same_place = "_order[1:16] = _repeat_order[1:16]"
        if shards := ", ".join(map(self.sql.text, self._history.shards_with_own_positions)):
            same_place += f" AND (_shard NOT IN ({shards}) OR _order[17:24] = _repeat_order[17:24])"
        return f"{has_position} AND ({same_place} OR _order[1:8] <> _repeat_order[1:8])"

    def _place(self) -> str:
        """The order, but with an export's rows after the events that it covers."""
        binary = self.sql.binary
        cases = [
            f"""WHEN _shard = {self.sql.text(shard)} AND _order[25:25] = {binary(bytes([Rank.LOAD]))}
                AND _order BETWEEN {binary(floor.order)} AND {binary(floor.last_covered_order)}
                THEN {binary(_first_order_after(floor))} || _order"""
            for shard, floors in self._history.floors.items()
            for floor in sorted(floors, key=_first_order_after, reverse=True)
            if floor.last_covered_order > floor.order
        ]
        return f"CASE {' '.join(cases)} ELSE _order END" if cases else "_order"

    def _emptied_ms(self) -> str:
        """When the first truncate or snapshot above a row removed it."""
        cases = [
            f"WHEN _shard = {self.sql.text(shard)} AND _place < {self.sql.binary(_first_order_after(floor))} "
            f"THEN {floor.source_ms}"
            for shard, floors in self._history.floors.items()
            for floor in sorted(floors, key=lambda floor: floor.source_ms)
        ]
        return f"CASE {' '.join(cases)} ELSE {_OPEN} END" if cases else str(_OPEN)


def valid_at(versions: str, moment_ms: int) -> str:
    moment = f"CAST(epoch_ms({moment_ms}) AS TIMESTAMPTZ)"
    return f"SELECT * FROM ({versions}) WHERE _valid_from <= {moment} AND coalesce(_valid_to > {moment}, true)"


def _first_order_after(floor: Floor) -> bytes:
    return floor.last_covered_order + b"\0" if floor.last_covered_order > floor.order else floor.order
