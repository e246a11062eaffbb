"""What the rules of schema evolution share in reading the config and in advising on it."""

from collections.abc import Mapping

from lakefeed.config import Table


def name_in(setting: Mapping[str, object], *names: str) -> str | None:
    """The first of a column's names under which a setting such as `types` has it."""
    return next((name for name in names if name in setting), None)


def or_load_anew(table: Table) -> str:
    return f"or load the table anew with `lakefeed snapshot {table.name}`"
