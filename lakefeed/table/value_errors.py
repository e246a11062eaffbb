"""Turns an engine's failure to make some value of a row into an error with the cause and the fix."""

import re
from collections.abc import Sequence

from lakefeed.errors import LakefeedError, TableStopped
from lakefeed.model.types import SHIFT_SETTING
from lakefeed.remedies import WITHOUT_SOURCE, LoadShards, ReadRowsInDoubt
from lakefeed.table.current_rows import DOUBTFUL_NULL, LOST_VALUE, MISSING_ROW, NOT_CAPTURED, NOT_LOGGED, SENT_EMPTY
from lakefeed.table.dialects.base import UNFIT_ADVICE, UNFIT_VALUE
from lakefeed.table.dialects.wire import MAY_BE_SHIFTED
from lakefeed.table.statement_effects import RowsUnknown
from lakefeed.transforms.typed_columns import UNFIT_MEMBER, unfit_member

_NAMED_COLUMN = re.compile(r"""['"](.+?)['"] has """)
_HELPER_COLUMN = re.compile(r" when casting from source column [tckv](\d+)$")  # as `CurrentRowsQuery` names them
_FINER_THAN_MICROS = (
    "The lake holds microseconds. `truncate_nanoseconds: true` drops finer digits outside the key, and the type text "
    "keeps them. "
)


def is_own_failure(message: str) -> bool:
    """Whether an engine's error was raised by lakefeed's SQL, and not by a user's."""
    return any(start in message for start in (LOST_VALUE, UNFIT_VALUE, UNFIT_MEMBER, MAY_BE_SHIFTED))


def value_error(table: str, message: str, columns: Sequence[str] = ()) -> LakefeedError:
    """Explains an engine's failure to make a value of a row. `columns` are the plan's, if the query is of one."""
    if UNFIT_MEMBER in message:
        return unfit_member(message)
    if MAY_BE_SHIFTED in message:
        return TableStopped(
            f"Column {message.partition(MAY_BE_SHIFTED)[2].splitlines()[0]} of {table} has a time that may not be the "
            "stored one. Some versions of the connector send a time from before 1970 a second late, and one from "
            "before 1583 on another day.",
            f"Compare such a value in the topic with the database. If they agree, set `{SHIFT_SETTING}: exact` under "
            "the table's `debezium`, and otherwise `shifted`. If it stops even so, two values are sent alike: load an "
            f"export with `lakefeed snapshot {table} --from`, or leave the column out with `mask.drop`.",
        )
    if LOST_VALUE in message:
        column = message.partition(LOST_VALUE)[2].splitlines()[0]
        mending = (
            f"`lakefeed heal --table {table}` reads the row from `source`; "
            f"`lakefeed verify --repair --table {table}` and `lakefeed snapshot {table}` mend it too. {WITHOUT_SOURCE}"
        )
        if MISSING_ROW in column:
            return RowsUnknown(
                f"An update of {table} came without its row as it was then, and no later change of that row follows it "
                "so far. If the row was changed or deleted before the connector read it, this ends once that change is "
                "ingested and merged with it.",
                f"{column.partition(MISSING_ROW)[2].partition('. ')[0].rstrip('.')}. {mending}",
                remedy=ReadRowsInDoubt(),
            )
        if NOT_LOGGED in column:
            return RowsUnknown(
                f"An update of {table} says that it left column {column.partition(NOT_LOGGED)[0]} empty, which no "
                "earlier row bears out. The database logs only the columns that change, or a change was lost.",
                "Have it log them all: ALTER TABLE … ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS. Then have the connector "
                f"take a new snapshot, or load an export with `lakefeed snapshot {table} --from`.",
            )
        if NOT_CAPTURED in column:
            return RowsUnknown(
                f"An update of {table} has column {column.partition(NOT_CAPTURED)[0]} empty in its old and its new "
                "row, though the row had a value there. It may be a computed column, whose values are not captured.",
                "Give the table `ddl`, or let lakefeed read the connector's schema-change topic. Computed columns are "
                "then left out, and `transform.add` can compute them.",
            )
        if SENT_EMPTY in column:
            name, _, rest = column.partition(SENT_EMPTY)
            return RowsUnknown(
                f"A new row of {table} came with column {name} empty. Without {rest.split()[0]}, the connector sends "
                "that whatever the value is.",
                "If the connector has that setting, repeat it under the table's `debezium`. If not, set it in both "
                "places and have the connector take a new snapshot, or leave the column out with `mask.drop`.",
            )
        fix = f"In PostgreSQL, REPLICA IDENTITY FULL on the source table keeps it from happening again. {mending}"
        if DOUBTFUL_NULL in column:
            return RowsUnknown(
                f"An update of {table} came with null in column {column.partition(DOUBTFUL_NULL)[0]}, whose earlier "
                "value is large or not known. For this type, Debezium also sends null if a TOAST value is unchanged.",
                fix,
                remedy=ReadRowsInDoubt(),
            )
        return RowsUnknown(
            f"A row of {table} came with column {column} left unchanged, and its earlier value is not known: the "
            "row's key was updated, or its history is missing.",
            fix,
            remedy=ReadRowsInDoubt(),
        )
    cause = message.partition(UNFIT_VALUE)[2].partition(UNFIT_ADVICE)[0] or _in_own_words(message, columns)
    named = _NAMED_COLUMN.match(cause)
    setting = f"types: {{{named[1] if named else 'COLUMN'}: TYPE}}"
    finer = _FINER_THAN_MICROS if "a fraction of a microsecond" in cause else ""
    return TableStopped(
        f"A value of {table} does not fit its column: {cause}.",
        f"{finer}If `ddl` or the `debezium` settings differ from the source and its connector, correct them. If not, "
        f"choose a type that holds the value with `{setting}` (numeric holds any number, and NaN), or load the table "
        f"anew with `lakefeed snapshot {table}`.",
        remedy=LoadShards(),
    )


def _in_own_words(message: str, columns: Sequence[str]) -> str:
    """An engine that fails by itself calls the column by the query's name for it, such as t1."""
    line = message.splitlines()[0]
    helper = _HELPER_COLUMN.search(line)
    if helper and int(helper[1]) < len(columns):
        return f"{columns[int(helper[1])]!r} has a value that its type cannot hold"
    return _HELPER_COLUMN.sub("", line)[:200]
