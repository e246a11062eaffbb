"""Finds a wider type for a decimal column that has a value which it cannot hold. It reads the lake alone."""

from dataclasses import replace

import duckdb

from lakefeed.config import Table
from lakefeed.connectors.decimals import lacks_scale, roomy_decimal
from lakefeed.errors import TableStopped
from lakefeed.lake.raw import RawTable
from lakefeed.model.types import MAX_DIGITS, Type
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
    stored = plan.base.columns.get(field.name) if plan.base else None
    return stored is not None and stored.type != field.type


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
