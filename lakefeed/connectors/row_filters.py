"""What a connector keeps out of Kafka by row. Every read of the source must leave the same rows out."""

import re
from typing import NamedTuple

from lakefeed.config.model import Table
from lakefeed.connectors.ddl.sqltext import Tokens, find, split_commas, starts, statements, without
from lakefeed.errors import UsageError
from lakefeed.kafka.withholding import FILTER_TYPES, SNAPSHOT_OVERRIDES

_OTHER_CLAUSES = ("GROUP BY", "HAVING", "LIMIT", "OFFSET", "FETCH", "UNION", "INTERSECT", "EXCEPT", "WINDOW", "FOR")


class Publication(NamedTuple):
    """What the database itself leaves out of the log that the connector reads."""

    condition: str | None = None  # that a row must meet
    left_out: frozenset[str] = frozenset()  # columns
    doubt: UsageError | None = None  # set if the connector may be reading any of several that differ


class SnapshotFilter(NamedTuple):
    """It limits only the connector's snapshot. A row outside it is still sent once it changes."""

    condition: str
    alias: str = ""  # by which the condition may name the table


def transform_conditions(table: Table) -> list[str]:
    """The SQL that the config gives in place of the connector's filtering transforms. Raises if one has none."""
    settings = table.debezium
    for name, value in settings.items():
        transform = re.fullmatch(r"transforms\.(.+)\.type", name)
        if transform and FILTER_TYPES.search(value) and not settings.get(f"transforms.{transform[1]}.where"):
            raise UsageError(
                f"The connector's transform {transform[1]} keeps rows of {table.name} out of its topic by a rule that "
                "is not SQL, so a read of `source` could bring them in.",
                f"Write the condition for the rows that it lets through as `transforms.{transform[1]}.where` under "
                "the table's `debezium`; TRUE stands for all rows.",
            )
    return [value for name, value in settings.items() if re.fullmatch(r"transforms\..+\.where", name) and value]


def snapshot_filter(table: Table, captured: str, columns: list[str], pattern: re.Pattern[str]) -> SnapshotFilter | None:
    """From the statement that replaces the snapshot's own for the table `captured`, which sends `columns`."""
    own = f"{SNAPSHOT_OVERRIDES}.{captured}".lower()
    text = next((value for name, value in table.debezium.items() if re.sub('["`]', "", name).lower() == own), None)
    if not text:
        return None
    try:
        return _parse(text, captured.rpartition(".")[2], columns, pattern)
    except ValueError:
        raise UsageError(
            f"The connector's {SNAPSHOT_OVERRIDES} for {captured} does more than choose rows, so a read of `source` "
            "could bring in what it leaves out.",
            f"Write `{SNAPSHOT_OVERRIDES}.{captured}: SELECT * FROM {captured} WHERE …` under the `debezium` settings "
            f"of {table.name}, with a condition for the rows that the lake may have.",
        ) from None


def _parse(text: str, table: str, columns: list[str], pattern: re.Pattern[str]) -> SnapshotFilter | None:
    """Takes only SELECT columns FROM table [alias] [WHERE condition] [ORDER BY …]. Raises ValueError otherwise."""
    [tokens] = statements(text, pattern)
    start, where, order = find(tokens, "FROM"), find(tokens, "WHERE"), find(tokens, "ORDER BY") or len(tokens)
    if not (starts(tokens, "SELECT") and start) or any(find(tokens, clause) for clause in _OTHER_CLAUSES):
        raise ValueError
    selected = [_dotted_name(item) for item in split_commas(tokens[1:start])]
    if any(rest for _, rest in selected) or not all({name.lower(), "*"} & dict(selected).keys() for name in columns):
        raise ValueError
    name, alias = _dotted_name(without(tokens[start + 1 : where or order], "ONLY"))
    alias = without(alias, "AS")
    if name != table.lower() or len(alias) > 1:
        raise ValueError
    if not where:
        return None
    ends = [match.end() for match in pattern.finditer(text) if match.lastgroup != "skip" and match[0] != ";"]
    return SnapshotFilter(text[ends[where] : ends[order - 1]], alias[0].sql if alias else "")


def _dotted_name(tokens: Tokens) -> tuple[str, Tokens]:
    """The last part of the name with which the tokens begin, in lower case, and the tokens after it."""
    while len(tokens) > 2 and tokens[1].keyword == ".":
        tokens = tokens[2:]
    if not tokens:
        raise ValueError
    return tokens[0].value.lower(), tokens[1:]
