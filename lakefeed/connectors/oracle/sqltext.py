"""Splits Oracle's SQL into statements, and spells its ALTER TABLE in the way that the reader of DDL follows."""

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

TOKENS = token_pattern(
    skip=r"--[^\n]*",
    name=STANDARD_NAME,
    text=STANDARD_TEXT,
    dollars=r"(?P<tag>[nN]?[qQ]')(?:\[.*?\]|\{.*?\}|\(.*?\)|<.*?>|(?P<mark>\S).*?(?P=mark))'",
    hashed=r"[^\W\d][\w$]*+\#[\w$\#]*+",
)
# The words with which the parts of a table that are not columns begin.
CONSTRAINT_STARTS = (
    *("CONSTRAINT", "PRIMARY KEY", "UNIQUE", "FOREIGN KEY", "CHECK"),
    *("SUPPLEMENTAL LOG", "PERIOD FOR", "SCOPE FOR", "REF ("),
)
_NOT_COLUMNS = (
    *CONSTRAINT_STARTS,
    *("PARTITION", "PARTITIONS", "SUBPARTITION", "SUBPARTITIONS", "OVERFLOW", "LOB (", "DEFAULT", "NESTED TABLE"),
    *("VARRAY", "CLUSTERING", "UNUSED COLUMNS", "COLUMNS CONTINUE"),
)
_VERBS = ("ADD", "MODIFY", "DROP", "SET UNUSED", "RENAME")
_OPTIONS = ("DEFAULT", "NOT", "NULL", "CONSTRAINT", "PRIMARY", "UNIQUE", "CHECK", "REFERENCES", "GENERATED", "AS")
# Phrases that say nothing of a column's values. "ON NULL" follows DEFAULT, and BYTE or CHAR a length.
_WITHOUT_EFFECT = ("ON NULL", "FOR INSERT ONLY", "FOR INSERT AND UPDATE", "VISIBLE", "INVISIBLE", "NO SALT")


def oracle_statements(sql: str) -> Iterator[list[Token]]:
    """Raises ValueError where a quote or a comment is never closed."""
    for statement in statements(sql, TOKENS):
        tokens = list(map(_plain, statement))
        # DBMS_METADATA ends a statement with nothing, and SQL*Plus with a slash.
        cuts = [at for at in outermost(tokens) if at and _begins_statement(tokens[at : at + 2])]
        for start, end in pairwise([0, *cuts, len(tokens)]):
            yield _in_standard_form(tokens[start:end])


def stored_name(token: Token) -> str:
    return token.value.upper() if token.kind == "word" else token.value


def split_name(tokens: Tokens) -> tuple[Tokens, Tokens]:
    """The dotted name at the front, and what follows it."""
    end = 1
    while starts(tokens[end : end + 1], "."):
        end += 2
    return tokens[:end], tokens[end:]


def _plain(token: Token) -> Token:
    """Makes a word of a name with #, and ordinary text of q'[...]'."""
    if token.kind == "sign" and "#" in token.sql[1:]:
        return Token("word", token.sql, token.sql)
    if token.kind == "text" and not token.sql.startswith("'"):
        text = token.sql[token.sql.index("'") + 2 : -2]
        return Token("text", text, "'" + text.replace("'", "''") + "'")
    return token


def _begins_statement(tokens: Tokens) -> bool:
    return starts(tokens, "CREATE") or starts(tokens, "ALTER TABLE") or starts(tokens, "COMMENT ON")


def _words(text: str) -> list[Token]:
    return next(statements(text, TOKENS))


def _in_standard_form(tokens: Tokens) -> list[Token]:
    if tokens[-1].keyword == "/":
        tokens = tokens[:-1]
    if not starts(tokens[1:], "TABLE"):
        return list(tokens)
    name, rest = split_name(without(tokens[2:], "IF NOT EXISTS", "IF EXISTS"))
    if starts(tokens, "CREATE") and starts(rest, "("):
        elements = map(_column, split_commas(bracketed(rest)[0]))
        return [*tokens[:2], *name, *_words("("), *_joined(elements), *_words(")")]
    if starts(tokens, "ALTER"):
        cuts = [at for at in outermost(rest) if at and any(starts(rest[at : at + 2], verb) for verb in _VERBS)]
        clauses = (rest[start:end] for start, end in pairwise([0, *cuts, len(rest)]))
        return [*tokens[:2], *name, *_joined(own for clause in clauses for own in _standard_clauses(clause))]
    return list(tokens)


def _joined(parts: Iterator[Tokens]) -> list[Token]:
    return [token for part in parts for token in (Token("sign", ",", ","), *part)][1:]


def _column(tokens: Tokens) -> Tokens:
    """Without the clauses that the reader would take for a part of the type or of the default."""
    kept, rest = list(tokens[:1]), tokens[1:]
    while rest:
        if starts(rest, "ENCRYPT") or starts(rest, "SORT") or starts(rest, "ANNOTATIONS"):
            rest = rest[_first_option(rest) :]
        elif len(shorter := without(rest, *_WITHOUT_EFFECT)) < len(rest):
            rest = shorter
        elif len(kept) == 1 and (starts(rest, "AS (") or starts(rest, "GENERATED")):
            kept += _words("NUMBER")  # A virtual column need not have a type, and its values are never read.
        elif starts(rest, "AS (") and kept[-1].keyword != "ALWAYS":
            kept += _words("GENERATED ALWAYS")
        else:
            kept.append(rest[0])
            rest = rest[1:]
    if (required := find(kept, "NOT NULL DISABLE")) is not None:
        del kept[required : required + 3]
    return kept


def _first_option(tokens: Tokens) -> int:
    return next((at for at in outermost(tokens) if tokens[at].keyword in _OPTIONS), len(tokens))


def _standard_clauses(clause: Tokens) -> Iterator[Tokens]:
    verb = next((verb for verb in _VERBS[:-1] if starts(clause, verb)), "")
    rest = without(clause, verb, "COLUMN")
    if not verb or any(starts(rest, words) for words in _NOT_COLUMNS):
        is_added_constraint = verb == "ADD" and any(starts(rest, words) for words in CONSTRAINT_STARTS)
        if is_added_constraint or verb not in ("ADD", "MODIFY") or find(rest, "INCLUDING ROWS"):
            yield clause
        return
    for part in split_commas(bracketed(rest)[0]) if starts(rest, "(") else [rest]:
        if verb == "ADD":
            yield [*clause[:1], *_column(part)]
        elif verb == "MODIFY":
            yield from _modifications(_column(part))
        else:
            yield [*_words("DROP COLUMN"), *part[:1]]


def _modifications(column: Tokens) -> Iterator[Tokens]:
    """MODIFY leaves alone what it does not name."""
    alter, rest = [*_words("ALTER"), *column[:1]], column[1:]
    type, options = rest[: _first_option(rest)], rest[_first_option(rest) :]
    if type:
        yield [*alter, *_words("TYPE"), *type]
    if starts(options, "DEFAULT"):
        end = 2 + _first_option(options[2:])
        yield [*alter, *_words("SET"), *options[:end]]
        options = options[end:]
    if find(options, "NULL") is not None:
        yield [*alter, *_words("DROP NOT NULL" if find(options, "NOT NULL") is None else "SET NOT NULL")]
    if find(options, "PRIMARY KEY") is not None:
        yield [*_words("ADD PRIMARY KEY ("), *column[:1], *_words(")")]
