"""Reads the files that cqlsh's COPY TO writes."""

import csv
import io
import struct
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

from lakefeed.cassandra.cql import binary
from lakefeed.cassandra.cql.scalars import UnfitForLake
from lakefeed.cassandra.cql.types import CqlColumn, CqlTable
from lakefeed.cassandra.events.images import Image, RawCell
from lakefeed.cassandra.source import literals
from lakefeed.errors import UsageError
from lakefeed.exports.files import MAX_ROW_BYTES, ExportFile, list_files
from lakefeed.exports.options import NO_NULL, ExportError, ExportOptions, shown

_OPTIONS_OF_OTHER_FORMATS = ("quotes", "escapes", "timezone", "date_order", "binary")
_AS_WRITTEN = "Give the file as COPY TO wrote it, with its default formats."


def read_copy(path: Path, table: CqlTable, options: ExportOptions, note: Callable[[str], None]) -> Iterator[Image]:
    given = [name for name in _OPTIONS_OF_OTHER_FORMATS if getattr(options, name) is not None]
    if options.decimal_comma:
        given.append("decimal_comma")
    if given:
        raise UsageError(f"--{given[0].replace('_', '-')} does not apply to a file of COPY TO.", "Leave it out.")
    files = list_files(path)
    if all(file.format(options) == "empty" for file in files):
        raise ExportError(f"{path} is empty, as a failed export is.", "Export an empty table WITH HEADER = true.")
    if rounded := [c.name for c in table.columns if c.type.holds("float") or c.type.holds("double")]:
        note(f"COPY TO rounds {', '.join(rounded)}, unless FLOATPRECISION and DOUBLEPRECISION were raised.")
    # Where MAXOUTPUTSIZE has cut an export into several files, each has the header.
    for file in files:
        if file.format(options) in ("parquet", "json"):
            raise ExportError(f"{file.path} is not CSV.", _AS_WRITTEN)
        yield from _CopyFile(file, table, options, note).images()


def _with_long_values(reader: Iterator[list[str]]) -> Iterator[list[str]]:
    """The limit on a value's length belongs to the whole process, so it is raised only while a row is being read."""
    while True:
        usual_limit = csv.field_size_limit(MAX_ROW_BYTES)
        try:
            row = next(reader, None)
        finally:
            csv.field_size_limit(usual_limit)
        if row is None:
            return
        yield row


class _CopyFile:
    def __init__(self, file: ExportFile, table: CqlTable, options: ExportOptions, note: Callable[[str], None]) -> None:
        self._file, self._table, self._options, self._note = file, table, options, note
        self._line = 0

    def images(self) -> Iterator[Image]:
        rows = self._rows()
        if (first := next(rows, None)) is None:
            return
        header = self._header(first)
        columns = self._columns(header or list(self._options.columns))
        for row in rows if header else chain([first], rows):
            if len(row) != len(columns):
                raise self._error(
                    f"it has {len(row)} values for {len(columns)} columns",
                    "Check --delimiter, and give --columns or export WITH HEADER = true.",
                )
            found = {c.name: self._bytes(c, text) for c, text in zip(columns, row, strict=True) if c}
            key = [found.pop(column.name) for column in self._table.key]
            yield Image(key, {name: RawCell(data) for name, data in found.items() if data is not None})

    def _rows(self) -> Iterator[list[str]]:
        options = self._options
        with self._file.open() as stream:
            text = io.TextIOWrapper(stream, options.encoding if options.recoded else "utf-8-sig", newline="")  # type: ignore[type-var]
            reader = csv.reader(text, delimiter=options.delimiter or ",", escapechar="\\", strict=True)
            try:
                for _ in range(options.skip_lines):
                    text.readline()
                for row in filter(None, _with_long_values(reader)):
                    self._line = options.skip_lines + reader.line_num
                    yield row
            except csv.Error as error:
                self._line = options.skip_lines + reader.line_num
                raise self._error(str(error), _AS_WRITTEN) from None
            except UnicodeError:
                raise ExportError(f"{self._file.path} is not {options.encoding} text.", "Correct --encoding.") from None

    def _header(self, row: list[str]) -> list[str] | None:
        known = {name.lower(): name for name in self._table.by_name}
        names = [known.get(text.strip().lower(), text) for text in row]
        return names if {column.name for column in self._table.key} <= {*names} else None

    def _columns(self, names: list[str]) -> list[CqlColumn | None]:
        table, ignored = self._table, self._options.ignore_columns
        # With no list of columns, COPY TO writes the key and then the others by name.
        names = names or [column.name for column in table.key] + sorted(column.name for column in table.cells)
        if unknown := [name for name in names if name not in (*table.by_name, *ignored)]:
            raise self._error(f"the table has no column {shown(unknown[0])}", "Leave it out with --ignore-column.")
        kept = [name for name in names if name not in ignored]
        if len({*kept}) < len(kept) or not {column.name for column in table.key} <= {*kept}:
            raise self._error("a column is named twice, or one of the key is missing", "Check the list of columns.")
        if absent := [name for name in table.by_name if name not in kept]:
            self._note(f"{self._file.path} lacks {', '.join(absent)}, which its rows leave null.")
        return [None if name in ignored else table.by_name[name] for name in names]

    def _bytes(self, column: CqlColumn, text: str) -> bytes | None:
        null, is_text = self._options.null, column.type.name in literals.TEXTS
        if not text and is_text and null is None:
            raise self._error(
                f"{column.name} is empty, which is how COPY TO writes both null and ''",
                "Export WITH NULL = '<null>' and give --null '<null>'; "
                "or say which it is, with --null '' for null or --null none for ''.",
            )
        # A duration of zero is written as an empty value, which can be told from null only if that has a marker.
        empty_is_a_value = is_text or (column.type.name == "duration" and null not in (None, "", NO_NULL))
        is_null_marker = text == null and null != NO_NULL
        if is_null_marker or (not text and not empty_is_a_value):
            if column.role == "partition_key":
                raise self._error(f"the key {column.name} is null", _AS_WRITTEN)
            return None
        try:
            return binary.encode(column.type, literals.parse(column.type, text, null or ""))
        except (ValueError, ArithmeticError, TypeError, struct.error) as error:
            why = f": {error}" if isinstance(error, UnfitForLake) else ""
            raise self._error(f"{shown(text)} in {column.name} does not fit {column.type}{why}", _AS_WRITTEN) from None

    def _error(self, cause: str, fix: str) -> ExportError:
        return ExportError(f"{self._file.path}, line {self._line}: {cause}.", fix)
