"""Compares a table of the lake with a plain SELECT of the source. It shares no code with `lakefeed verify`."""

import json
from collections import Counter
from datetime import UTC, time, timedelta
from decimal import Decimal, InvalidOperation
from uuid import UUID

from pymysql.constants import FIELD_TYPE

from tests.support.rig import source_columns

_POSTGRES_JSON, _POSTGRES_NUMERIC = (114, 3802), 1700  # type ids


def differences(shop, table, lake, excused=()):
    """What differs between the source's table and the Arrow table `lake`, as lines of text.

    Only two kinds of column may be absent on one side: PostgreSQL's generated ones, and those in `excused`.
    """
    with shop.connect() as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {table}")
        described = {column[0]: column for column in cursor.description}
        expected = [dict(zip(described, row, strict=True)) for row in cursor.fetchall()]
    lake, found = source_columns(lake), []
    if lacking := described.keys() - {*lake.column_names, *excused, *_generated(shop, table)}:
        found.append(f"the lake lacks the columns {sorted(lacking)}")
    if surplus := {*lake.column_names} - {*described, *excused}:
        found.append(f"only the lake has the columns {sorted(surplus)}")
    shared = {name: column for name, column in described.items() if name in lake.column_names}
    in_source = Counter(
        tuple(_from_source(row[name], column, shop.mysql) for name, column in shared.items()) for row in expected
    )
    in_lake = Counter(
        tuple(_from_lake(row[name], column, shop.mysql) for name, column in shared.items()) for row in lake.to_pylist()
    )
    if in_source != in_lake:
        found.append(f"the source has {in_source.total()} rows and the lake {in_lake.total()}, of {list(shared)}")
    for side, rows in (("source", in_source - in_lake), ("lake", in_lake - in_source)):
        shown = sorted(" | ".join(str(value)[:40] for value in row) for row in rows.elements())
        found += [f"only in the {side} ({len(shown)}): {row}" for row in shown[:3]]
    return found


def _generated(shop, table):
    if shop.mysql:
        return []
    columns = f"SELECT attname FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attgenerated <> ''"
    return [name for (name,) in shop.run(columns)]


def _is_json(column, mysql):
    return column[1] == FIELD_TYPE.JSON if mysql else column[1] in _POSTGRES_JSON


def _from_source(value, column, mysql):
    """In the form that docs/types.md gives the type."""
    if value is None:
        return None
    if _is_json(column, mysql):
        return json.dumps(json.loads(value) if mysql else value, sort_keys=True)
    if mysql and column[1] == FIELD_TYPE.TIMESTAMP:
        return value.replace(tzinfo=UTC)
    if isinstance(value, time):
        value = timedelta(hours=value.hour, minutes=value.minute, seconds=value.second, microseconds=value.microsecond)
    if isinstance(value, timedelta):
        return value // timedelta(microseconds=1)
    return str(value) if isinstance(value, UUID) else _comparable(value, mysql)


def _from_lake(value, column, mysql):
    try:
        if isinstance(value, str) and _is_json(column, mysql):
            return json.dumps(json.loads(value), sort_keys=True)
        if isinstance(value, str) and not mysql and column[1] == _POSTGRES_NUMERIC and column.precision is None:
            return Decimal(value)
    except (ValueError, InvalidOperation):
        return "unreadable", value
    return _comparable(value, mysql)


def _comparable(value, mysql):
    if isinstance(value, bool) and not mysql:  # Python takes True for 1, as only MySQL does.
        return "boolean", value
    return tuple(value) if isinstance(value, list) else value
