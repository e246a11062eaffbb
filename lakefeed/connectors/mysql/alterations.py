"""What the text of MySQL's ALTER TABLE says that the list of columns after it does not."""

from lakefeed.connectors.ddl.sqltext import Tokens, find, starts, without
from lakefeed.connectors.ddl.tables import DdlScript, alter_clauses
from lakefeed.connectors.mysql.ddl import MYSQL_DDL, without_versioned_comments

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
    table = DdlScript(f"CREATE TABLE t; ALTER TABLE t {clauses}", MYSQL_DDL).tables["t",]
    return {name: column.default for name, column in table.columns.items()}


def dropped_columns(statement: str) -> set[str]:
    drops = (clause[1:] for clause in _clauses(statement) if starts(clause, "DROP"))
    columns = (rest for rest in drops if not any(starts(rest, words) for words in _NOT_COLUMNS))
    return {name.value for rest in columns for name in without(rest, "COLUMN", "IF EXISTS")[:1]}


def renamed_columns(statement: str) -> dict[str, str]:
    """Old name to new name. Anything but an ALTER TABLE, however broken, renames nothing."""
    renames: dict[str, str] = {}
    for clauses in _alterations(statement):
        earlier = {new: old for old, new in renames.items()}
        for clause in clauses:
            if starts(clause, "CHANGE"):
                names = without(clause, "CHANGE", "COLUMN", "IF EXISTS")[:2]
            elif starts(clause, "RENAME COLUMN"):
                names = without(clause, "RENAME COLUMN", "IF EXISTS")[:3:2]
            else:
                continue
            if len(names) == 2:
                renames[earlier.get(names[0].value, names[0].value)] = names[1].value
    return {old: new for old, new in renames.items() if old != new}


def _clauses(statement: str) -> list[Tokens]:
    return [clause for clauses in _alterations(statement) for clause in clauses]


def _alterations(statement: str) -> list[list[Tokens]]:
    return [alter_clauses(tokens, MYSQL_DDL)[1] for tokens in executed(statement)]


def executed(statement: str) -> list[Tokens]:
    """The words of each statement that the server ran; none if the text cannot be read."""
    try:
        parsed = list(MYSQL_DDL.statements(without_versioned_comments(statement)))
    except ValueError:
        return []
    # MariaDB's SET STATEMENT … FOR puts settings in front of a statement.
    return [
        tokens[(find(tokens, "FOR") or 0) + 1 :] if starts(tokens, "SET STATEMENT") else tokens for tokens in parsed
    ]
