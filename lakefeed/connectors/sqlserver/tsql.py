"""Rewrites a T-SQL script, as Management Studio writes one, into the standard statements that `DdlScript` follows."""

import re
from collections.abc import Iterator
from itertools import pairwise

from lakefeed.connectors.ddl.sqltext import (
    STANDARD_NAME,
    STANDARD_TEXT,
    Token,
    Tokens,
    bracketed,
    find,
    outermost,
    split_commas,
    starts,
    statements,
    token_pattern,
    without,
)

TSQL_TOKENS = token_pattern(
    skip=r"--[^\n]*|[nN](?=')",  # The N of a Unicode string adds nothing to its text.
    name=rf"\[(?:[^\]]++|\]\])*+\]|{STANDARD_NAME}",
    text=STANDARD_TEXT,
)

_END_OF_BATCH = re.compile(r"(?im)^[ \t]*GO[ \t\r]*$")
_ROUTINES = ("PROC", "PROCEDURE", "FUNCTION", "TRIGGER", "VIEW")  # Their bodies are not run, and end with the batch.
# T-SQL needs no semicolon, so one of these words ends the statement before it.
_STARTS = ("CREATE", "ALTER TABLE", "USE", "EXEC", "EXECUTE", "GRANT", "INSERT", "IF", "BEGIN", "PRINT", "DROP TABLE")
_NOT_COLUMNS = ("CONSTRAINT", "PRIMARY", "UNIQUE", "FOREIGN", "CHECK", "INDEX", "PERIOD", "DEFAULT")
_IDLE_WORDS = ("ROWGUIDCOL", "SPARSE", "FILESTREAM", "HIDDEN")
_IDLE_CLAUSES = ("MASKED WITH", "NOT FOR REPLICATION", "WITH VALUES")


def standard_statements(sql: str) -> Iterator[list[Token]]:
    """Raises ValueError where a quote or a comment is never closed."""
    database: Tokens = []
    for tokens in _run_statements(sql):
        if starts(tokens, "USE"):
            database = tokens[1:2]
        elif starts(tokens, "CREATE TYPE") and (at := find(tokens, "FROM")):
            yield _joined("CREATE DOMAIN", tokens[2:at], tokens[at + 1 :])
        elif starts(tokens[1:], "TABLE") and len(tokens) > 2:
            name, rest = _table_name(tokens[2:], database)
            if starts(tokens, "CREATE") and starts(rest, "("):
                elements = [
                    token for part in split_commas(bracketed(rest)[0]) for token in _joined(_element(part), ",")
                ]
                yield _joined("CREATE TABLE", name, "(", elements, ")")
            elif starts(tokens, "ALTER"):
                for clause in _alterations(without(rest, "WITH CHECK", "WITH NOCHECK")):
                    yield _joined("ALTER TABLE", name, clause)
        else:
            yield list(tokens)


def _run_statements(sql: str) -> Iterator[Tokens]:
    in_routine = False
    for statement in statements(_END_OF_BATCH.sub(";GO;", sql), TSQL_TOKENS):
        tokens = list(map(_unbracketed, statement))
        cuts = [at for at in outermost(tokens) if at and _starts_statement(tokens, at)]
        for start, end in pairwise([0, *cuts, len(tokens)]):
            part = tokens[start:end]
            if starts(part, "GO"):
                in_routine = False
            elif any(starts(without(part, "CREATE", "OR", "ALTER"), word) for word in _ROUTINES):
                in_routine = True
            elif not in_routine:
                yield part[:-1] if starts(part[-1:], "END") else part


def _starts_statement(tokens: Tokens, at: int) -> bool:
    is_clause = tokens[at - 1].keyword in ("COLUMN", "CONSTRAINT")  # DROP COLUMN IF EXISTS
    return not is_clause and any(starts(tokens[at : at + 2], words) for words in _STARTS)


def _unbracketed(token: Token) -> Token:
    is_bracketed = token.kind == "name" and token.sql.startswith("[")
    return token._replace(value=token.sql[1:-1].replace("]]", "]")) if is_bracketed else token


def _table_name(tokens: Tokens, database: Tokens) -> tuple[Tokens, Tokens]:
    """The name and what follows it. Tables of one name in several databases must stay apart."""
    end = 1
    while starts(tokens[end : end + 1], "."):
        end += 2
    return _joined(database, ".", tokens[:end]) if database and end == 3 else tokens[:end], tokens[end:]


def _alterations(tokens: Tokens) -> Iterator[Tokens]:
    """One standard clause for each change."""
    if starts(tokens, "ADD"):
        for part in split_commas(tokens[1:]):
            yield from _addition(part)
    elif starts(tokens, "DROP COLUMN"):
        for part in split_commas(tokens[2:]):
            yield _joined("DROP COLUMN", without(part, "COLUMN"))
    elif starts(tokens, "ALTER COLUMN") and len(tokens) > 3 and tokens[3].keyword not in ("ADD", "DROP"):
        yield _joined(tokens[:3], "TYPE", _element(tokens[2:])[1:])
        yield _joined(tokens[:3], "DROP NOT NULL" if find(tokens, "NOT NULL") is None else "SET NOT NULL")


def _addition(part: Tokens) -> Iterator[Tokens]:
    constraint = part[2:] if starts(part, "CONSTRAINT") else part
    if starts(constraint, "DEFAULT") and (at := find(constraint, "FOR")):
        yield _joined("ALTER COLUMN", constraint[at + 1 : at + 2], "SET", constraint[:at])
    else:
        yield _joined("ADD", _element(part))


def _element(tokens: Tokens) -> Tokens:
    """A column or a constraint, without the words that would be taken for a part of a type or of a default."""
    if tokens[0].keyword in _NOT_COLUMNS:
        return tokens
    if starts(tokens[1:], "AS"):
        return _joined(tokens[:1], "computed GENERATED ALWAYS AS")
    if (at := find(tokens, "GENERATED ALWAYS AS")) is not None:  # A temporal table's period is captured.
        tokens = _joined(tokens[:at], "AUTO_INCREMENT NOT NULL")
    kept, rest = list(tokens[:2]), tokens[2:]
    while rest:
        idle = next((words for words in (*_IDLE_WORDS, *_IDLE_CLAUSES, "IDENTITY") if starts(rest, words)), None)
        if idle is None:
            kept, rest = [*kept, rest[0]], rest[1:]
            continue
        kept += _joined("AUTO_INCREMENT NOT NULL") if idle == "IDENTITY" else []
        rest = without(rest, idle)
        rest = bracketed(rest)[1] if starts(rest, "(") else rest
    return kept


def _joined(*parts: str | Tokens) -> list[Token]:
    """A text stands for its words and signs."""
    tokens: list[Token] = []
    for part in parts:
        tokens += [Token("word", word, word) for word in part.split()] if isinstance(part, str) else part
    return tokens
