"""What the text of MySQL's ALTER TABLE says that the list of columns after it does not."""

import re

from lakefeed.debezium.ddl_tables import Schema, alter_clauses
from lakefeed.debezium.sqltext import Tokens, starts, statements, without

_NOT_COLUMNS = (
    "INDEX",
    "KEY",
    "PRIMARY",
    "FOREIGN",
    "CHECK",
    "CONSTRAINT",
    "PARTITION",
    "PERIOD FOR",
    "SYSTEM VERSIONING",
)


def added_defaults(statement: str) -> dict[str, str | None]:
    """The SQL of each new column's default, by its name in lower case."""
    added = (clause for clause in _clauses(statement) if starts(clause, "ADD"))
    clauses = ", ".join(" ".join(token.sql for token in clause) for clause in added)
    table = Schema(f"CREATE TABLE t; ALTER TABLE t {clauses}", "mysql").tables["t",]
    return {name: column.default for name, column in table.columns.items()}


def dropped_columns(statement: str) -> set[str]:
    drops = (clause[1:] for clause in _clauses(statement) if starts(clause, "DROP"))
    columns = (rest for rest in drops if not any(starts(rest, words) for words in _NOT_COLUMNS))
    return {name.value for rest in columns for name in without(rest, "COLUMN", "IF EXISTS")[:1]}


def _clauses(statement: str) -> list[Tokens]:
    try:
        # The server runs what a versioned comment holds.
        parsed = list(statements(re.sub(r"/\*M?!\d*([^*]*+)\*/", r" \1 ", statement), "mysql"))
    except ValueError:
        return []
    return [clause for tokens in parsed for clause in alter_clauses(tokens, "mysql")[1]]
