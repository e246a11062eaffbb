"""Reads a table's `ddl` file, and works out its dialect if no event has shown that."""

import codecs
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from lakefeed.connectors.ddl.dialect import DdlDialect
from lakefeed.connectors.ddl.tables import DdlScript, DeclaredTable
from lakefeed.connectors.registry import CONNECTORS, connector_for
from lakefeed.errors import TableStopped, UsageError
from lakefeed.model.types import Definition

_MAX_BYTES = 64 << 20
_TEXTS_AND_COMMENTS = re.compile(r"'(?:[^'\\\n]++|\\.)*+'|--[^\n]*")


def read_ddl(path: Path, table_names: Sequence[str], dialect: str | None = None) -> tuple[Definition, str]:
    """The first of the tables that the file defines, or its only table, and the file's dialect."""
    table, dialect = read_table(path, table_names, dialect)
    try:
        return table.definition(), dialect
    except TableStopped as error:
        raise TableStopped(f"{path}: {error.cause}", error.fix) from None


def read_table(path: Path, table_names: Sequence[str], dialect: str | None = None) -> tuple[DeclaredTable, str]:
    """As `read_ddl`, with the table as the file spells it."""
    try:
        stat = path.stat()
        if stat.st_size > _MAX_BYTES:
            raise UsageError(f"{path} is larger than 64 MiB.", "Dump the schema without the rows.")
        scripts = _parse(path, stat.st_mtime_ns, stat.st_size, dialect)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Correct the table's `ddl`.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    except ValueError as error:
        raise UsageError(f"{path}, {error}.", "Correct the file, or dump the schema again.") from None
    table, *others = (_pick(path, script, table_names) for script in scripts)
    if any(_meaning(table) != _meaning(other) for other in others):
        titles = " or ".join(script.dialect.title for script in scripts)
        lines = " or ".join(f"`-- dialect: {script.dialect.name}`" for script in scripts)
        raise UsageError(
            f"{path} could be {titles}, which read its types or names differently.", f"Add the line {lines} to it."
        )
    return table, scripts[0].dialect.name


@lru_cache(maxsize=512)
def _parse(path: Path, _modified: int, _size: int, dialect: str | None) -> list[DdlScript]:
    """The file as each dialect that it may be in reads it. Its time and size only serve as the cache's key."""
    with path.open("rb") as file:  # Windows' tools write UTF-16, with a mark that says so.
        is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    text = path.read_text("utf-16" if is_utf16 else "utf-8-sig")
    if "\0" in text[:200]:
        raise ValueError("line 1: this is not UTF-8 text")
    dialects = [connector_for(dialect).ddl] if dialect else _possible_dialects(text)
    return [DdlScript(text, each) for each in dialects]


def _possible_dialects(text: str) -> list[DdlDialect]:
    """The one that the file states, or else the one whose signs it has, or else all that can be guessed."""
    dialects = [connector.ddl for connector in CONNECTORS]
    for stated in re.findall(r"(?im)^-- *dialect: *(\w+)", text):
        if named := [dialect for dialect in dialects if stated.lower().startswith(dialect.name)]:
            return [max(named, key=lambda dialect: len(dialect.name))]
    code = _TEXTS_AND_COMMENTS.sub("''", text)
    certain = [(dialect, dialect.certain_signs) for dialect in dialects]
    likely = [(dialect, dialect.likely_signs) for dialect in dialects]
    # A dump shows its own signs from its first lines on, and may have another dialect's further down.
    places = {dialect: found.start() for dialect, signs in certain if signs and (found := re.search(signs, code, re.I))}
    if places:
        return [min(places, key=places.__getitem__)]
    for dialect, signs in likely:
        if signs and re.search(signs, code, re.IGNORECASE):
            return [dialect]
    return [dialect for dialect in dialects if dialect.likely_signs]


def _meaning(table: DeclaredTable) -> object:
    """Equal for two definitions that would give the same table in the lake."""
    try:
        return [(column.name, column.type, column.default) for column in table.definition().columns]
    except TableStopped as error:
        return error.cause


def _pick(path: Path, script: DdlScript, names: Sequence[str]) -> DeclaredTable:
    for name in names:
        if found := script.named(name):
            if any(_meaning(other) != _meaning(found[0]) for other in found[1:]):
                raise UsageError(
                    f"{path} defines {name} in several ways: {', '.join('.'.join(t.name) for t in found[:5])}.",
                    "Give the table a `ddl` file that holds only its own definition.",
                )
            return found[0]
    if len(script.tables) == 1:
        return next(iter(script.tables.values()))
    raise UsageError(
        f"{path} has no CREATE TABLE for {' or '.join(dict.fromkeys(names))}.",
        "Add it, as SHOW CREATE TABLE or pg_dump --schema-only prints it.",
    )
