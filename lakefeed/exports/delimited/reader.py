"""From delimited files to batches of untyped values."""

from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.exports.delimited.cells import unquoted
from lakefeed.exports.delimited.layout import find_delimiter
from lakefeed.exports.delimited.style import NULL_MARKERS, StyleEvidence, TextFiles, holds_any_text, null_marker
from lakefeed.exports.files import ExportBatch, ExportFile
from lakefeed.exports.header import HeaderNames
from lakefeed.exports.options import ExportError, ExportOptions
from lakefeed.model.types import DATE_KINDS, Column


def read_delimited(
    files: list[ExportFile], names: HeaderNames, options: ExportOptions, note: Callable[[str], None]
) -> Iterator[ExportBatch]:
    text = TextFiles([(file, find_delimiter(file, names, options)) for file in files], names, options)
    evidence = text.detect_style()
    marker = null_marker(evidence, options)
    if not evidence.has_header and not options.columns:
        note("There is no header, so the columns are taken in the table's order.")
    if marker not in (None, "\\N") and marker in evidence.maybe_nulls and not evidence.quoted_empty:
        note(
            f"{evidence.maybe_nulls[marker]}: {marker or 'an empty value'} is read as NULL, here and below. "
            "This format writes NULL and that text alike."
        )
    if evidence.first_cr and text.keeps_cr(evidence):
        note(f"{evidence.first_cr}: only some rows end in a CR, so it is kept as part of their last value.")
    for file, style, layout, rows in text.rows(evidence.quotes, evidence.escapes, crlf=not text.keeps_cr(evidence)):
        batch = ExportBatch(file, {}, rows.lines)
        for index, column in enumerate(layout.columns):
            if column:
                cells = rows.column(index)
                is_null = pc.is_in(cells, _null_cells(column, marker, evidence))
                # MySQL's zero dates are exported as NULL by some programs.
                may_be_null = column.nullable or holds_any_text(column) or column.type.kind in DATE_KINDS
                if not may_be_null and (row := pc.index(is_null, True).as_py()) >= 0:
                    raise ExportError(
                        f"{batch.place(row)}: the NOT NULL column {column.name!r} has no value.", "Export it again."
                    )
                batch.values[column.name] = unquoted(pc.if_else(is_null, None, cells), style)
        yield batch


def _null_cells(column: Column, marker: str | None, evidence: StyleEvidence) -> pa.Array:
    """The cells that mean NULL in a column, as they are written."""
    markers = [] if marker is None else [marker]
    if not holds_any_text(column):
        markers += NULL_MARKERS
    elif not column.nullable and marker != "\\N":  # In a NOT NULL column, the marker can only be text.
        markers = []
    # In a text column, a quoted marker is NULL only if the program quotes everything.
    quotes_everything = not (evidence.unquoted_text or evidence.unquoted_typed or marker in evidence.sure_nulls)
    quoted_too = quotes_everything or not holds_any_text(column)
    cells = markers + [f'"{marker}"' for marker in markers if evidence.quotes and quoted_too]
    return pa.array([cell.encode() for cell in cells], pa.binary())
