"""What an engine gives back."""

from dataclasses import dataclass

from lakefeed.errors import LakefeedError, TableStopped
from lakefeed.lake.merged import DataFile
from lakefeed.merge.state import LOST_VALUE


@dataclass
class Written:
    """The files of a new version's folder."""

    files: list[DataFile]
    clustered: bool
    inserted: int = 0
    updated: int = 0


def value_error(table: str, message: str) -> LakefeedError:
    """Explains an engine's failure to make a value of a row."""
    if LOST_VALUE in message:
        column = message.partition(LOST_VALUE)[2].splitlines()[0]
        return TableStopped(
            f"A row of {table} came with column {column} left unchanged, and its earlier value is not known: the "
            "row's key was updated, or its history is missing.",
            f"Mend it with `lakefeed verify --repair --table {table}` or `lakefeed snapshot {table}`, and set "
            "REPLICA IDENTITY FULL on the source table.",
        )
    return TableStopped(
        f"A value of {table} does not fit its column: {message.splitlines()[0][:200]}.",
        "Check `ddl` and the `debezium` settings against the connector, or choose a type that holds it in `types` "
        f"(numeric for NaN); or load the table anew with `lakefeed snapshot {table}`.",
    )
