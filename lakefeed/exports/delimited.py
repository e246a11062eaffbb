"""CSV and TSV."""

from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.exports.cells import unquoted
from lakefeed.exports.files import ExportBatch, File
from lakefeed.exports.header import HeaderNames
from lakefeed.exports.layout import find_delimiter
from lakefeed.exports.options import ExportError, ExportOptions
from lakefeed.exports.survey import MARKERS, StyleEvidence, TextFiles, holds_any_text, null_marker
from lakefeed.model.types import Column

_DATES = ("date", "datetime", "instant")


def read_delimited(
    files: list[File], names: HeaderNames, options: ExportOptions, note: Callable[[str], None]
) -> Iterator[ExportBatch]:
    text = TextFiles([(file, find_delimiter(file, names, options)) for file in files], names, options)
    survey = text.survey()
    marker = null_marker(survey, options)
    if not survey.has_header and not options.columns:
        note("There is no header, so the columns are taken in the table's order.")
    if marker not in (None, "\\N") and marker in survey.maybe_nulls and not survey.quoted_empty:
        note(
            f"{survey.maybe_nulls[marker]}: {marker or 'an empty value'} is read as NULL, here and below. "
            "This format writes NULL and that text alike."
        )
    if survey.first_cr and text.keeps_cr(survey):
        note(f"{survey.first_cr}: only some rows end in a CR, so it is kept as part of their last value.")
    for file, style, layout, rows in text.rows(survey.quotes, survey.escapes, crlf=not text.keeps_cr(survey)):
        batch = ExportBatch(file, {}, rows.lines)
        for index, column in enumerate(layout.columns):
            if column:
                cells = rows.column(index)
                is_null = pc.is_in(cells, _null_cells(column, marker, survey))
                # MySQL's zero dates are exported as NULL by some programs.
                may_be_null = column.nullable or holds_any_text(column) or column.type.kind in _DATES
                if not may_be_null and (row := pc.index(is_null, True).as_py()) >= 0:
                    raise ExportError(
                        f"{batch.place(row)}: the NOT NULL column {column.name!r} has no value.", "Export it again."
                    )
                batch.values[column.name] = unquoted(pc.if_else(is_null, None, cells), style)
        yield batch


def _null_cells(column: Column, marker: str | None, survey: StyleEvidence) -> pa.Array:
    markers = [] if marker is None else [marker]
    if not holds_any_text(column):
        markers += MARKERS
    elif not column.nullable and marker != "\\N":
        markers = []
    quoted_too = not holds_any_text(column) or not (
        survey.bare_text or survey.bare_typed or marker in survey.sure_nulls
    )
    cells = markers + [f'"{marker}"' for marker in markers if survey.quotes and quoted_too]
    return pa.array([cell.encode() for cell in cells], pa.binary())
