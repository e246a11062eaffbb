"""The one definition of a table's current rows, as SQL for any engine.

    changes   the raw rows that count, parsed into typed columns
    base      the merged rows that no truncate or load has removed, in the present columns
    winners   each key's latest change, if it is newer than the key's merged row
    current   the base without the winners' keys, plus the winners that are not deletes

In `mode: append` no column is in the key. Each row has an order of its own, which takes the key's place.

Each step takes the steps before it as SQL text, so an engine may store one, or run the rest on a range of keys.

Until `published` names them, the table's columns are c0, c1, ..., so that no name from the source can collide with the
query's own. The helper columns for column <n> are:

    t<n>   its JSON value as text
    k<n>   its value, read from the message key
    m<n>   true if the update left the value out as unchanged, as PostgreSQL does with large (TOAST) values
    n<n>   true if it came as null or as another blank, which may be its value or stand for an unchanged one
    v<n>   the latest value that a change of the key did carry
"""

import json
from collections.abc import Callable, Iterable
from typing import NamedTuple

from lakefeed.debezium.decoding.unchanged_nulls import MARKED_ROW
from lakefeed.debezium.decoding.unlogged_columns import UNLOGGED, list_entry
from lakefeed.model.types import Column
from lakefeed.sql import pointer
from lakefeed.table.dialects.base import Dialect
from lakefeed.table.plan import Plan
from lakefeed.table.schema.fields import Field
from lakefeed.table.schema.layouts import Layout
from lakefeed.table.unchanged_values import NullRule, null_is_in_doubt

LOST_VALUE = "lakefeed: no earlier value of column "
DOUBTFUL_NULL = " (sent as null)"  # follows the column's name in such a message
MISSING_ROW = " (sent without its row) "  # likewise, and is followed by the fix
NOT_LOGGED = " (not logged)"  # likewise
NOT_CAPTURED = " (not captured)"  # likewise
SENT_EMPTY = " (sent empty without) "  # likewise, and is followed by the setting
_NO_COLUMN = "0 AS unused"  # The keys of a table in `mode: append` have none.


class _Parsing(NamedTuple):
    """The select lists that turn the JSON of one layout's rows into typed columns, from the innermost outwards."""

    keys: str
    members: str
    texts: str
    typed: str


class CurrentRowsQuery:
    def __init__(self, plan: Plan, dialect: Dialect, for_lookups: bool = False) -> None:
        """`for_lookups` shapes the query so that DuckDB applies a filter on an integer key before it parses any row."""
        self.plan, self.sql, self._for_lookups = plan, dialect, for_lookups
        self.values = [f"c{at}" for at in range(len(plan.fields))]
        self.key_in_shard = [f"c{at}" for at in plan.key] or ["_order"]
        self.key = [*self.key_in_shard, "_shard"] if len(plan.shards) > 1 else self.key_in_shard
        self.row = [*self.values, "_shard", "_ts_ms", "_order"]
        raw_layouts = [layout for layout in plan.layouts if layout.schema_id]
        self._null_rules = {
            at: rules
            for at, field in enumerate(plan.fields)
            if (rules := [rule for layout in raw_layouts if (rule := self._null_rule(layout, field))])
            if at not in plan.key or (at == plan.key[0] and rules[0].is_listed)
        }
        # Ends the search for a value that was left out. What came before an insert or a delete was another row.
        self._has_no_earlier_row = "true" if plan.missing_row_fix else "_op IN ('c', 'd')"
        searched = [own for own in raw_layouts if not plan.null_rules or plan.null_rules.may_hold_placeholder(own)]
        self._with_placeholders = self._columns_with_placeholders(searched)
        self._may_be_unchanged = sorted({*self._null_rules, *self._with_placeholders})

    def unmerged(self) -> str:
        """The condition that selects the raw rows which can still change the base."""
        plan = self.plan
        conditions = [f"source_ts_ms < {plan.cursor.cutoff_ms}"] if plan.cursor.cutoff_ms is not None else []
        if plan.merged:
            late = f" OR source_ts_ms >= {plan.merged.cutoff_ms}" if plan.merged.cutoff_ms is not None else ""
            # Some merged changes are applied again, in case a pending change is older than they are. The base cannot
            # show that a key was deleted later, or which change a value that was left unchanged came from.
            remembered = f"log_order > {self.sql.binary(plan.earliest)}" + ("" if plan.placeholder else " AND op = 'd'")
            remembered += self.above("shard", "log_order", plan.earliest_by_shard)
            conditions.append(f"(stamp IS NULL OR stamp > {plan.merged.stamp}{late} OR {remembered})")
        return " AND ".join(conditions) or "true"

    def changes(self, raw: str, condition: str, *, with_identity: bool = False) -> str:
        """The rows of `raw` that meet `condition`, with the columns in `row`, `_op`, `_source_ms`, m<n> and n<n>.

        `with_identity` adds raw's own `row_key` and `partial`.
        """
        floors = self.plan.floors
        condition += self.above("shard", "log_order", {shard: floor.order for shard, floor in floors.items()})
        if covered := {
            shard: floor.last_covered_order + b"\0" for shard, floor in floors.items() if floor.last_covered_order
        }:
            condition += f" AND (topic IS NULL OR true{self.above('shard', 'log_order', covered)})"
        # Layouts that are parsed by the same SQL, as those of several shards often are, share one pass over the rows.
        passes: dict[_Parsing, list[str]] = {}
        # After a truncate and an ALTER, the only layout may be one without rows, which still gives the query its shape.
        for layout in [layout for layout in self.plan.layouts if layout.schema_id] or self.plan.layouts[:1]:
            passes.setdefault(self._parsing(layout), []).append(self._rows_of(layout))
        selects, further = [], ", row_key, partial" if with_identity else ""
        for (keys, members, texts, typed), rows in passes.items():
            kept = "json_record, shard, ts_ms, log_order, op, source_ts_ms"
            source = f"{raw}\n        WHERE ({' OR '.join(dict.fromkeys(rows))}) AND {condition}"
            if keys:
                kept, source = f"{kept}, COLUMNS('^k[0-9]')", f"(SELECT *, {keys} FROM {source})"
            selects.append(f"""SELECT {typed},
    shard AS _shard, ts_ms AS _ts_ms, log_order AS _order, op AS _op, source_ts_ms AS _source_ms{further}
FROM (SELECT {texts}, {kept}{further}
    FROM (SELECT {members} AS members, {kept}{further or ", partial"} FROM {source}) AS parsed) AS texts""")
        return "\nUNION ALL\n".join(selects)

    def base(self, merged: str | None) -> str:
        """`merged` is the relation of the base's files, or None if it has none."""
        base, sql = self.plan.base, self.sql
        if base is None or merged is None:
            empty = [f"CAST(NULL AS {sql.type(field.type)}) AS c{at}" for at, field in enumerate(self.plan.fields)]
            own = f"{sql.text('')} AS _shard, CAST(0 AS BIGINT) AS _ts_ms, {sql.binary(b'')} AS _order"
            return f"SELECT {', '.join([*empty, own])} WHERE false"
        values = []
        for at, field in enumerate(self.plan.fields):
            value = self._default(field)
            if stored := base.columns.get(field.name):
                value = sql.stored(f"stored.{sql.identifier(stored.name)}", stored.type)
                value = sql.convert(value, stored.type, field.type, field.name)
                if stored.readded_at != field.readded_at:
                    value = self._default_if_readded(field, "_shard", "_order", value)
                if field.backfill not in ("", stored.backfill):
                    later = self.above("_shard", "_order", {at: last + b"\0" for at, last in field.backfilled.items()})
                    value = f"CASE WHEN true{later} THEN {value} ELSE {self._default(field)} END"
            values.append(f"{value} AS c{at}")
        floors = self.above("_shard", "_order", self.plan.new_floors)
        return f"SELECT {_leading(values)}_shard, _ts_ms, _order FROM {merged} AS stored WHERE true{floors}"

    def winners(self, changes: str, base: str) -> str:
        """Has the columns in `row`, `_deleted`, and `_replaced`, which is the order of the key's merged row."""
        sql, by_key = self.sql, f"PARTITION BY {', '.join(self.key)}"
        carried, values = "", [f"latest.{name}" for name in self.values]
        for at in self._may_be_unchanged:
            known = f"CASE WHEN NOT m{at} OR {self._has_no_earlier_row} THEN _order END"
            carried += f", {sql.latest(f'c{at}', known)} OVER ({by_key}) AS v{at}"
            carried += f""", {sql.latest(f"m{at} OR _op = 'd'", known)} OVER ({by_key}) AS lost{at}"""
            lost, nulled = LOST_VALUE + repr(self.plan.fields[at].name), ""
            lost += self.plan.missing_row_fix and MISSING_ROW + self.plan.missing_row_fix
            if at in self._null_rules:
                if any(rule.flattened for rule in self._null_rules[at]):
                    carried += f", {sql.latest(f'm{at}', known)} OVER ({by_key}) AS moved{at}"
                earlier = f"(CASE WHEN lost{at} IS NULL THEN base.c{at} ELSE v{at} END)"
                is_known = f"coalesce(NOT lost{at}, base._order IS NOT NULL)"
                in_doubt = self._in_doubt(at, f"latest.c{at}", earlier, is_known, f"moved{at}")
                listed = NOT_CAPTURED if self._null_rules[at][0].may_be_computed else NOT_LOGGED
                doubt = lost + (listed if self._null_rules[at][0].is_listed else DOUBTFUL_NULL)
                nulled = f"WHEN n{at} AND {in_doubt} THEN {sql.fail(doubt)} WHEN n{at} THEN latest.c{at}"
            values[at] = f"""CASE WHEN NOT m{at} THEN latest.c{at} {nulled} WHEN NOT lost{at} THEN v{at}
    WHEN lost{at} IS NULL AND base._order IS NOT NULL THEN base.c{at}
    ELSE {sql.fail(lost)} END"""
        # A late change can alter the value that an update left unchanged, so an update that is merged is applied again.
        newer = ">=" if self._may_be_unchanged else ">"
        return f"""SELECT {_leading(f"{value} AS {name}" for value, name in zip(values, self.values, strict=True))}
    latest._shard, latest._ts_ms, latest._order, _op = 'd' AS _deleted, base._order AS _replaced
FROM (SELECT *, row_number() OVER ({by_key} ORDER BY _order DESC) AS _rank{carried} FROM {changes} AS changes) AS latest
LEFT JOIN {base} AS base ON {self.same_key("latest", "base")}
WHERE _rank = 1 AND (base._order IS NULL OR latest._order {newer} base._order)"""

    def current(self, base: str, winners: str, *, with_replaced: bool = False) -> str:
        """`with_replaced` also gives the base's rows that winners replace or delete, and ends each row with `_is_new`.

        That is false for those, true for a winner, and null for a row that stays.
        """
        row, base_row = ", ".join(self.row), ", ".join(f"base.{name}" for name in self.row)
        same = self.same_key("winners", "base")
        joined = f"JOIN {winners} AS winners ON {same} WHERE winners._order IS NULL"
        if with_replaced:  # A left join has the same rows, but only a full one gives its matches together, in runs.
            base_row += ", CASE WHEN winners._order IS NOT NULL THEN false END AS _is_new"
            row, wanted = f"{row}, true", f"FULL {joined} OR winners._replaced IS NOT NULL"
        elif self._for_lookups:  # only this join passes a filter on to its other side
            wanted = f"LEFT {joined}"
        else:
            wanted = f"WHERE NOT EXISTS (SELECT 1 FROM {winners} AS winners WHERE {same})"
        return f"""SELECT {base_row} FROM {base} AS base
{wanted}
UNION ALL
SELECT {row} FROM {winners} AS winners WHERE NOT _deleted"""

    def published(self, current: str, shown: Callable[[str, Field], str] = lambda value, _: value) -> str:
        named = [
            f"{shown(f'c{at}', field)} AS {self.sql.identifier(field.name)}"
            for at, field in enumerate(self.plan.fields)
        ]
        return f"SELECT {_leading(named)}_shard, _ts_ms, _order FROM {current} AS state"

    def same_key(self, one: str, other: str) -> str:
        nullable = {f"c{at}" for at in self.plan.key if self.plan.fields[at].nullable}
        pairs = ((f"{one}.{name}", f"{other}.{name}", name in nullable) for name in self.key)
        return " AND ".join(self.sql.same(a, b) if null else f"{a} = {b}" for a, b, null in pairs)

    def above(self, shard: str, order: str, bounds: dict[str, bytes]) -> str:
        """An AND clause, or nothing: the row's order is at or above the bound of its shard."""
        if not bounds:
            return ""
        if len(self.plan.shards) == 1:
            return f" AND {order} >= {self.sql.binary(*bounds.values())}"
        cases = " ".join(f"WHEN {self.sql.text(name)} THEN {self.sql.binary(bound)}" for name, bound in bounds.items())
        return f" AND {order} >= CASE {shard} {cases} ELSE {self.sql.binary(b'')} END"

    def reading(self, layout: Layout, field: Field) -> str:
        """The SQL of a column's value in a layout's rows. Two layouts with the same text read the column alike."""
        column = _sent_column(layout, field)
        value = f"{column.name!r} {self._decoded('text', column, field, 'row')}" if column else self._default(field)
        return self._default_if_readded(field, "shard", "log_order", value)

    def _parsing(self, layout: Layout) -> _Parsing:
        sql, fields = self.sql, self.plan.fields
        present = {
            at: column
            for at, field in enumerate(fields)
            if (column := _sent_column(layout, field))
            if at in self.plan.key or not layout.key_only
        }
        rules = {at: self._null_rule(layout, fields[at]) for at in self._null_rules}
        listing = [UNLOGGED] if any(rule and rule.is_listed for rule in rules.values()) else []
        members, member_texts = sql.members("json_record", [*(column.name for column in present.values()), *listing])
        texts, typed, flags = [], [], {f"m{at}": "false" for at in self._may_be_unchanged}
        flags |= {f"n{at}": "false" for at in self._null_rules}
        if self._null_rules:
            texts.append(f"substr(json_record, 1, {len(MARKED_ROW)}) = {sql.text(MARKED_ROW)} AS marked")
        if listing:
            texts.append(f"coalesce({member_texts.pop()}, '') AS listed")
        for at, text in zip(present, member_texts, strict=True):
            # Only a delete's key is real. Debezium may fill its other columns with made-up values.
            real = "op <> 'd'"
            placeholders = self._placeholders(layout, fields[at]) if at in self._with_placeholders else []
            rule, is_blank = rules.get(at), f"null{at} AND marked"
            if rule and rule.is_listed:
                is_blank = f"position({sql.text(list_entry(present[at].name))} IN listed) > 0"
            if placeholders or rule:
                # Each long expression is written once, since a metastore may hold only 32 kB of a view's text.
                texts.append(f"{text} IS NULL AS null{at}")
                is_carried = placeholders and fields[at].name not in layout.placeholder_is_null
                left_out = [f"t{at} IS NULL AND NOT null{at} AND op <> 'd'"] if is_carried else []
                left_out += [is_blank] if rule else []
                flags[f"m{at}"] = f"({' OR '.join(left_out) or 'false'})"
            if placeholders:
                real += f" AND NOT coalesce(partial AND {text} IN ({', '.join(map(sql.text, placeholders))}), false)"
            if rule and not rule.not_null:
                flags[f"n{at}"] = f"({is_blank})"
            cases = f"WHEN {real} THEN {text}"
            if setting := not layout.loaded and present[at].empty_without:
                empty = sql.fail(LOST_VALUE + repr(fields[at].name) + SENT_EMPTY + setting)
                cases = f"WHEN op IN ('c', 'r') AND coalesce({text}, '') = '' THEN {empty} {cases}"
            texts.append(f"{text} AS t{at}" if at in self.plan.key else f"CASE {cases} END AS t{at}")
        keys = []
        for at, field in enumerate(fields):
            value = self._default(field)
            if self._for_lookups and at in self.plan.key and _is_integer_in_row_key(layout, field):
                text = f"json_extract_string(row_key, {pointer(present[at].name)})"
                keys.append(f"{self._decoded(text, present[at], field, None)} AS k{at}")
                value = f"k{at}"
            elif column := present.get(at):
                value = self._decoded(f"t{at}", column, field, "json_record")
                value = self._default_if_readded(field, "shard", "log_order", value)
            typed.append(f"{value} AS c{at}")
        return _Parsing(
            keys=", ".join(keys),
            members=members,
            texts=",\n    ".join(texts) or _NO_COLUMN,
            typed=",\n    ".join(typed + [f"{flag} AS {name}" for name, flag in flags.items()]) or _NO_COLUMN,
        )

    def _decoded(self, text: str, column: Column, field: Field, row: str | None) -> str:
        return self.sql.decode(text, column, row, into=Column(field.name, field.type))

    def _default(self, field: Field) -> str:
        if field.default is None or field.default.default is None:
            return f"CAST(NULL AS {self.sql.type(field.type)})"
        value = json.loads(field.default.default)
        text = self.sql.text(value if isinstance(value, str) else field.default.default)
        return self._decoded(text, field.default, field, None)

    def _default_if_readded(self, field: Field, shard: str, order: str, value: str) -> str:
        """A column that was dropped and added again has its default in the rows from before, not its old value."""
        if not field.readded_at:
            return value
        later = self.above(shard, order, {name: last + b"\0" for name, last in field.readded_at.items()})
        return f"CASE WHEN true{later} THEN {value} ELSE {self._default(field)} END"

    def _rows_of(self, layout: Layout) -> str:
        conditions = [f"schema_id = {self.sql.text(layout.schema_id or '')}"]
        if len(self.plan.shards) > 1:
            conditions.append(f"shard = {self.sql.text(layout.shard)}")
        conditions += [f"log_order >= {self.sql.binary(layout.low)}"] if layout.low else []
        conditions += [f"log_order < {self.sql.binary(layout.high)}"] if layout.high else []
        return " AND ".join(conditions)

    def _columns_with_placeholders(self, layouts: list[Layout]) -> set[int]:
        values = ((at, field) for at, field in enumerate(self.plan.fields) if at not in self.plan.key)
        return {at for at, field in values if any(self._placeholders(layout, field) for layout in layouts)}

    def _placeholders(self, layout: Layout, field: Field) -> list[str]:
        """The texts that the connector sends in place of this column's value when it is unchanged."""
        column = layout.columns.get(field.name)
        placeholder = None if layout.loaded or layout.key_only else self.plan.placeholder
        return placeholder.spellings(column) if placeholder and column else []

    def _null_rule(self, layout: Layout, field: Field) -> NullRule | None:
        return self.plan.null_rules.of(layout, field.name) if self.plan.null_rules else None

    def _in_doubt(self, at: int, sent: str, earlier: str, known: str, moved: str) -> str:
        if self._null_rules[at][0].is_listed:  # A blank key is real only if there is such a row.
            return f"NOT ({known})" if at in self.plan.key else f"({known} AND {sent} IS DISTINCT FROM {earlier})"
        return null_is_in_doubt(self.sql, self.plan.fields[at].type, self._null_rules[at], earlier, known, moved)


def _leading(columns: Iterable[str]) -> str:
    return "".join(f"{column}, " for column in columns)


def _sent_column(layout: Layout, field: Field) -> Column | None:
    return None if field.name in layout.absent else layout.columns.get(field.name)


def _is_integer_in_row_key(layout: Layout, field: Field) -> bool:
    plain = all(name in layout.columns and layout.columns[name].wire == "plain" for name in layout.key)
    kinds = (field.type.kind, layout.columns[field.name].type.kind)
    return plain and field.name in layout.key and all(kind in ("int16", "int32", "int64") for kind in kinds)
