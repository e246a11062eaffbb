"""Applies `types` and `backfill`, which go by names, to a table whose columns have changed since they were written."""

from lakefeed.config import Table
from lakefeed.connectors.decimals import lacks_scale
from lakefeed.table.schema.column_numbers import ColumnNumbers
from lakefeed.table.schema.definition_readers import column_of_setting

_NO_NUMBERS = ("text", "binary", "boolean", "date", "datetime", "instant", "time")


def with_present_names(table: Table, numbers: ColumnNumbers) -> Table:
    """A setting follows its column through a rename, unless its name has gone to another column."""
    if len(numbers.log) < 2 or not (table.types or table.backfill):
        return table
    types = {name: type for name, type in table.types.items() if not _has_lapsed(name, type, numbers)}
    backfill, present = dict(table.backfill), numbers.log[numbers.target].names
    for name in present:
        for former in numbers.former_names(name):
            if former in table.types and (former not in present or former not in types):
                types.setdefault(name, table.types[former])
            if former in table.backfill and former not in present:
                backfill.setdefault(name, table.backfill[former])
    return table.model_copy(update={"types": types, "backfill": backfill})


def _has_lapsed(name: str, type_name: str, numbers: ColumnNumbers) -> bool:
    """True for a decimal that was chosen for a NUMERIC without scale, if the column of that name is no number now."""
    chosen, now = column_of_setting(name, type_name), numbers.log[numbers.target].column(name)
    if not (chosen and now and chosen.type.element.kind == "decimal" and now.type.element.kind in _NO_NUMBERS):
        return False
    return any((column := entry.column(name)) and lacks_scale(column) for entry in numbers.log)
