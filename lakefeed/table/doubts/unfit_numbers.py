"""Finds a decimal for a new NUMERIC with no scale, and a wider one for a value that does not fit. It reads the lake."""

from dataclasses import replace

import duckdb

from lakefeed.config import Table
from lakefeed.connectors.decimals import is_left_as_text, lacks_scale, roomy_decimal
from lakefeed.errors import TableStopped
from lakefeed.lake.raw import RawTable
from lakefeed.model.digits import MAX_DIGITS
from lakefeed.model.types import Type
from lakefeed.remedies import RecordAnswers
from lakefeed.table.current_rows import CurrentRowsQuery
from lakefeed.table.doubts.wrong_rows import WithoutFailures
from lakefeed.table.duckdb_session import raw_rows
from lakefeed.table.plan import Plan
from lakefeed.table.schema.advice import name_in
from lakefeed.table.schema.fields import Field

_NUMERIC = Type("numeric")


def require_fitting_numbers(table: Table, plan: Plan, raw: RawTable, connection: duckdb.DuckDBPyConnection) -> None:
    """`table` is as the config has it, without stored answers."""
    assert plan.declarations
    for field in plan.fields:
        declared, type = plan.declarations.column(field.source_name), field.type.element
        if type.kind != "decimal" or declared is None or declared.type.element.kind not in ("decimal", "numeric"):
            continue
        scale = type.scale or 0
        whole = (type.precision or 0) - scale
        # The merged values count only once it is clear that the type must change.
        digits = _digits(plan, field, raw, connection, with_merged=_is_stored_otherwise(plan, field))
        if digits and digits[0] <= whole and digits[1] <= scale:
            continue
        if digits and not (lacks_scale(declared) or field.name in table.types or field.source_name in table.types):
            continue  # The database's own type holds its values, so these were misread.
        digits = digits and _digits(plan, field, raw, connection, with_merged=True)
        wider = _wider(whole, scale, *digits) if digits else _NUMERIC
        former_names = plan.declarations.numbers.former_names(field.source_name)
        name = name_in(table.types, field.name, field.source_name, *former_names) or field.source_name
        spelled = f"{wider}[]" if field.type.item else str(wider)
        raise TableStopped(
            f"Column {field.name!r} of {table.name} has {'more digits' if digits else 'a NaN or an infinity'} "
            f"{'than' if digits else 'that no'} {type} can hold.",
            f"Set `types: {{{name}: '{spelled}'}}`.",
            remedy=RecordAnswers(
                types={name: spelled}, in_place_of={name: table.types[name]} if name in table.types else {}
            ),
        )


def unpublished_numerics(table: Table, plan: Plan) -> list[Field]:
    """The columns with no scale that would become text, and whose type no reader depends on yet."""
    if not (table.heal and plan.declarations) or table.targets:  # A target has a column from its first event on.
        return []
    published = set(plan.base.columns if plan.base else ())
    earlier = {column.source_name for column in plan.previous.columns} if plan.previous and not plan.base else set()
    found = []
    for field in plan.fields:
        declared = plan.declarations.column(field.source_name)
        if declared and lacks_scale(declared) and field.type.element.kind == "numeric" and field.name not in published:
            names = {field.name, field.source_name, *plan.declarations.numbers.former_names(field.source_name)}
            if earlier.isdisjoint(names) and all(is_left_as_text(table, name) for name in names):
                found.append(field)
    return found


def require_decimals(
    table: Table, plan: Plan, fields: list[Field], raw: RawTable, connection: duckdb.DuckDBPyConnection
) -> None:
    """Raises with a type for each of the `fields` whose values a decimal can hold."""
    types = {}
    for field in fields:
        digits = _digits(plan, field, raw, connection, with_merged=_is_stored_otherwise(plan, field))
        if type := digits and roomy_decimal(*digits):
            types[field.source_name] = f"{type}[]" if field.type.item else str(type)
    if types:
        entries = ", ".join(f"{name}: '{type}'" for name, type in types.items())
        raise TableStopped(
            f"{table.name} has a new NUMERIC with no scale, which would be published as text: {', '.join(types)}.",
            f"Set `types: {{{entries}}}`.",
            remedy=RecordAnswers(types),
        )


def _wider(whole: int, scale: int, needed_whole: int, needed_scale: int) -> Type:
    """Gives up digits that the type has and no value needs only if 38 would not do otherwise."""
    roomy = roomy_decimal(needed_whole, needed_scale)
    if roomy is None:
        return _NUMERIC
    roomy_scale = roomy.scale or 0
    whole = whole if needed_whole <= whole else (roomy.precision or 0) - roomy_scale
    scale = scale if needed_scale <= scale else roomy_scale
    return Type("decimal", whole + scale, scale) if whole + scale <= MAX_DIGITS else roomy


def _is_stored_otherwise(plan: Plan, field: Field) -> bool:
    """True if the merged rows have the column as another type, or lack it and take its default."""
    stored = plan.base.columns.get(field.name) if plan.base else None
    return stored.type != field.type if stored else bool(plan.base and field.default)


def _digits(
    plan: Plan, field: Field, raw: RawTable, connection: duckdb.DuckDBPyConnection, with_merged: bool
) -> tuple[int, int] | None:
    """The most that any value has before and after its point, or None if one is not finite."""
    as_text = replace(field, type=Type("array", item=_NUMERIC) if field.type.item else _NUMERIC)
    keys = [plan.fields[at] for at in plan.key if plan.fields[at] is not field]
    key = list(range(0 if len(keys) < len(plan.key) else 1, len(keys) + 1))
    query = CurrentRowsQuery(replace(plan, fields=[as_text, *keys], key=key), WithoutFailures())
    rows = f"SELECT c0 FROM ({query.changes(raw_rows(plan, raw, connection), query.unmerged())})"
    if with_merged:
        rows += f" UNION ALL SELECT c0 FROM ({query.base(plan.scan_base(raw.store))})"
    [(whole, scale, has_words)] = connection.sql(f"""
        SELECT max(length(ltrim(split_part(number, '.', 1), '+-0'))),
            max(length(rtrim(split_part(number, '.', 2), '0'))),
            bool_or(regexp_matches(number, '(?i)nan|inf'))
        FROM (SELECT {"unnest(c0)" if field.type.item else "c0"} AS number FROM ({rows}))
    """).fetchall()
    return None if has_words else (whole or 0, scale or 0)
