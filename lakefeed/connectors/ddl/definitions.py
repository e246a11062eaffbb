"""Table definitions from CREATE TABLE text, and renames from ALTER TABLE."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from lakefeed.connectors.ddl.tables import DdlScript, DeclaredTable
from lakefeed.errors import TableStopped, UsageError
from lakefeed.model.types import Definition

_MAX_BYTES = 64 << 20
_NOT_SQL = re.compile(r"'(?:[^'\\\n]++|\\.)*+'|--[^\n]*")
# In order of weight: the first that matches decides.
_SIGNS = [
    ("mysql", r"(?:TABLE|EXISTS|[(,])\s*`|\)\s*ENGINE\s*=|/\*M?!\d"),
    ("postgres", r"::\w|\bALTER TABLE ONLY\b|\bpg_catalog\b|\bTABLE public\.|\bCREATE (TYPE|DOMAIN|EXTENSION)\b"),
    (
        "mysql",
        r"\w[`\"]?\s+((tiny|medium)int|(tiny|medium|long)(text|blob)|datetime|blob|varbinary|unsigned|auto_increment"
        r"|double(?!\s+precision))\b|\s(enum|set|int|bigint)\s*\(|\bON UPDATE CURRENT_|\bCHARSET\b|\bUSE\s+\w+;",
    ),
    (
        "postgres",
        r"\w\"?\s+((big|small)serial|timestamptz|timetz|bytea|jsonb|uuid|inet|money|interval|citext)\b|\w\)?\[\]"
        r"|\bTIME ZONE\b|\bAS IDENTITY\b|\bcharacter varying\b|\bREPLICA IDENTITY\b|[(,]\s*\"",
    ),
]


def read_ddl(path: Path, table_names: Sequence[str], dialect: str | None = None) -> tuple[Definition, str]:
    """The first of the tables that the file defines, or its only table, and the file's dialect."""
    table, dialect = read_table(path, table_names, dialect)
    try:
        return table.definition(), dialect
    except TableStopped as error:
        raise TableStopped(f"{path}: {error.cause}", error.fix) from None


def read_table(path: Path, table_names: Sequence[str], dialect: str | None = None) -> tuple[DeclaredTable, str]:
    try:
        stat = path.stat()
        if stat.st_size > _MAX_BYTES:
            raise UsageError(f"{path} is larger than 64 MiB.", "Dump the schema without the rows.")
        schemas = _parse(path, stat.st_mtime_ns, stat.st_size, dialect)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Correct the table's `ddl`.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    except ValueError as error:
        raise UsageError(f"{path}, {error}.", "Correct the file, or dump the schema again.") from None
    table, *others = (_pick(path, schema, table_names) for schema in schemas)
    if others and _meaning(table) != _meaning(others[0]):
        raise UsageError(
            f"{path} could be MySQL or PostgreSQL, which read its types or names differently.",
            "Add the line `-- dialect: mysql` or `-- dialect: postgres` to it.",
        )
    return table, schemas[0].dialect


@lru_cache(maxsize=512)
def _parse(path: Path, _modified: int, _size: int, dialect: str | None) -> list[DdlScript]:
    text = path.read_text("utf-8-sig")
    if "\0" in text[:200]:
        raise ValueError("line 1: this is not UTF-8 text")
    dialect = dialect or _dialect_of(text)
    return [DdlScript(text, each) for each in ([dialect] if dialect else ["mysql", "postgres"])]


def _dialect_of(text: str) -> str | None:
    if stated := re.search(r"(?im)^-- *dialect: *(mysql|postgres)", text):
        return stated[1].lower()
    code = _NOT_SQL.sub("''", text)
    return next((dialect for dialect, sign in _SIGNS if re.search(sign, code, re.IGNORECASE)), None)


def _meaning(table: DeclaredTable) -> object:
    try:
        return [(column.name, column.type, column.default) for column in table.definition().columns]
    except TableStopped as error:
        return error.cause


def _pick(path: Path, schema: DdlScript, names: Sequence[str]) -> DeclaredTable:
    for name in names:
        if found := schema.named(name):
            if any(_meaning(other) != _meaning(found[0]) for other in found[1:]):
                raise UsageError(
                    f"{path} defines {name} in several ways: {', '.join('.'.join(t.name) for t in found[:5])}.",
                    "Give the table a `ddl` file that holds only its own definition.",
                )
            return found[0]
    if len(schema.tables) == 1:
        return next(iter(schema.tables.values()))
    raise UsageError(
        f"{path} has no CREATE TABLE for {' or '.join(dict.fromkeys(names))}.",
        "Add it, as SHOW CREATE TABLE or pg_dump --schema-only prints it.",
    )
