"""Works out how delimited files quote, escape and write NULL, from all their rows, or asks where they leave doubt."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.exports.delimited.cells import (
    ESCAPED_LETTERS,
    CutRows,
    StyleMismatch,
    TextStyle,
    badly_quoted,
    escaped_positions,
)
from lakefeed.exports.delimited.layout import FileLayout, laid_out_rows
from lakefeed.exports.files import ExportFile
from lakefeed.exports.header import HeaderNames
from lakefeed.exports.options import NO_NULL, ExportError, ExportOptions
from lakefeed.exports.values import any_matches
from lakefeed.model.types import Column

NULL_MARKERS = ("\\N", "NULL", "null", "")
_MARKER_CELLS = [cell.encode() for marker in NULL_MARKERS for cell in (marker, f'"{marker}"')]
_TAB = ord("\t")


def holds_any_text(column: Column) -> bool:
    """True if a null marker could be a value of the column."""
    return column.type.kind in ("text", "binary") and not column.type.precision and column.declared != "uuid"


@dataclass
class StyleEvidence:
    """What the cells look like when the files are cut in one style.

    A field of text is the place of the first such cell, as an error names it, or empty if there is none.
    """

    quotes: bool
    escapes: bool
    has_header: bool = False
    header_has_cr: bool = False
    all_crlf: bool = True  # every row ends in CR LF
    first_cr: str = ""  # a row that ends in CR LF
    sure_nulls: dict[str, str] = field(default_factory=dict)  # null markers in columns that cannot hold them as text
    maybe_nulls: dict[str, str] = field(default_factory=dict)  # null markers in nullable text columns
    first_quoted: str = ""
    quotes_enclose: bool = False  # some cell's quotes cannot be a part of its value
    doubled_quotes: bool = False  # a quoted cell has "" inside
    quoted_empty: bool = False  # a text column has the cell ""
    unquoted_text: bool = False  # a text column has a value without quotes
    unquoted_typed: bool = False  # another column has one
    first_backslash: str = ""  # other than in a null marker

    def add(self, file: ExportFile, column: Column, cells: pa.Array, rows: CutRows) -> None:
        def place(mask: pa.Array) -> str:
            row = pc.index(mask, True).as_py()
            return f"{file.path}, line {rows.lines[row]}, column {column.name!r}" if row >= 0 else ""

        is_text, is_marker = holds_any_text(column), pc.is_in(cells, pa.array(_MARKER_CELLS))
        for cell in pc.unique(cells.filter(is_marker)).to_pylist():
            self.quoted_empty |= cell == b'""' and is_text
            if not is_text:
                self.sure_nulls.setdefault(cell.decode(), place(pc.equal(cells, cell)))
            elif column.nullable:
                self.maybe_nulls.setdefault(cell.decode(), place(pc.equal(cells, cell)))
        is_quoted = pc.starts_with(cells, '"')
        has_unquoted = not pc.all(pc.or_(is_quoted, is_marker), min_count=0).as_py()
        self.unquoted_text |= has_unquoted and is_text
        self.unquoted_typed |= has_unquoted and not is_text
        if len(quoted := cells.filter(is_quoted)):
            self.first_quoted = self.first_quoted or place(is_quoted)
            self.doubled_quotes = self.doubled_quotes or any_matches(quoted, r'(?s)^".*[^\\]"".*"$|^""".*"$')
            self.quotes_enclose = (
                self.quotes_enclose or self.doubled_quotes or not is_text or any_matches(quoted, "[\t\n]")
            )
        if not self.first_backslash:
            self.first_backslash = place(pc.and_not(pc.match_substring(cells, "\\"), is_marker))

    @property
    def markers(self) -> set[str]:
        """The markers that the files are certain to use for NULL."""
        return {cell.strip('"') for cell in self.sure_nulls}


class TextFiles:
    """Delimited files that one program wrote, each with its delimiter."""

    def __init__(self, files: list[tuple[ExportFile, int]], names: HeaderNames, options: ExportOptions) -> None:
        self._files, self._names, self._options = files, names, options
        self._has_tabs = files[0][1] == _TAB

    def rows(
        self, quotes: bool, escapes: bool, crlf: bool = True
    ) -> Iterator[tuple[ExportFile, TextStyle, FileLayout, CutRows]]:
        layout = None
        for file, delimiter in self._files:
            style = TextStyle(delimiter, quotes, escapes, crlf)
            for layout, rows in laid_out_rows(file, style, self._names, self._options, layout):  # noqa: B020
                yield file, style, layout, rows

    def detect_style(self) -> StyleEvidence:
        """Reads the files in each style that they could have, and returns the evidence of the one that fits."""
        if self._options.escapes is not None:
            return self._with_fitting_quotes(self._options.escapes)
        escaped = self._escaped_bytes()
        known = {*ESCAPED_LETTERS, *b'\\N0"\r\n', *(delimiter for _, delimiter in self._files)}
        if not escaped or not escaped <= known:
            return self._with_fitting_quotes(False)
        readings, faults = [], []
        for escapes in (False, True):
            try:
                readings.append(self._with_fitting_quotes(escapes))
            except StyleMismatch as fault:
                faults.append(fault)
        if not readings:
            raise max(faults, key=lambda fault: fault.line)
        if len(readings) == 1 or not readings[0].first_backslash:
            return readings[0]
        as_text, as_escapes = readings
        return as_escapes if self._are_escapes(as_text, escaped) else as_text

    def keeps_cr(self, evidence: StyleEvidence) -> bool:
        """True if a CR at the end of a row is a part of its last value. MySQL does not escape a CR in a value."""
        is_line_end = evidence.header_has_cr if evidence.has_header else evidence.all_crlf
        return not is_line_end and not evidence.first_quoted and (self._has_tabs or evidence.escapes)

    def _are_escapes(self, literal: StyleEvidence, escaped: set[int]) -> bool:
        """Decides by which program could have written the files, since both readings of their backslashes fit.

        `literal` is the evidence of reading them as text.
        """
        if literal.markers & {"", "null"} or (literal.quotes and literal.doubled_quotes):
            return False  # Only CSV writers use these, and they do not escape.
        if self._has_tabs and not (literal.quotes and literal.first_quoted):
            if literal.markers or literal.maybe_nulls.keys() & {"\\N", "NULL"} or ord("\\") in escaped:
                return True
            if not literal.has_header:
                return True
        elif not self._has_tabs and escaped & ESCAPED_LETTERS and (literal.has_header or literal.first_quoted):
            return False  # INTO OUTFILE never writes \n or \t
        raise ExportError(
            f"{literal.first_backslash}: the backslash may be an escape or part of the text.",
            "Add --escapes for mysql --batch, INTO OUTFILE and COPY's text format, or else --no-escapes.",
        )

    def _escaped_bytes(self) -> set[int]:
        """The bytes that follow a backslash, but for the N of NULL."""
        found: set[int] = set()
        for file, _ in self._files:
            carried = b""
            for block in file.blocks(self._options):
                data = np.frombuffer(carried + block, np.uint8)
                positions = escaped_positions(data)
                carried = b"\\" if len(positions) and positions[-1] == len(data) else b""
                found.update(np.unique(data[positions[positions < len(data)]]).tolist())
        return found - {ord("N")}

    def _with_fitting_quotes(self, escapes: bool) -> StyleEvidence:
        if self._options.quotes is not None:
            return self._gather_evidence(self._options.quotes, escapes)
        try:
            evidence = self._gather_evidence(True, escapes)
        except StyleMismatch as fault:
            try:
                unquoted = self._gather_evidence(False, escapes)
            except StyleMismatch as other:
                raise (other if self._has_tabs and other.line > fault.line else fault) from None
            if unquoted.first_quoted and not self._has_tabs:
                raise fault from None
            return unquoted
        if (
            self._has_tabs
            and evidence.first_quoted
            and evidence.unquoted_text
            and not (evidence.quotes_enclose or "" in evidence.markers)
        ):
            raise ExportError(
                f"{evidence.first_quoted}: the quotes may enclose the value or be part of it.",
                "Add --no-quotes for mysql --batch, INTO OUTFILE and COPY's text format, or else --quotes.",
            )
        return evidence

    def _gather_evidence(self, quotes: bool, escapes: bool) -> StyleEvidence:
        evidence = StyleEvidence(quotes, escapes)
        for file, style, layout, rows in self.rows(quotes, escapes):
            evidence.has_header |= layout.has_header
            evidence.header_has_cr |= layout.header_has_cr
            evidence.all_crlf &= bool(rows.has_cr.all())
            if not evidence.first_cr and rows.has_cr.any():
                evidence.first_cr = f"{file.path}, line {rows.lines[rows.has_cr.argmax()]}"
            for index, column in enumerate(layout.columns):
                cells = rows.column(index)
                if quotes and (row := pc.index(badly_quoted(cells, style), True).as_py()) >= 0:
                    cause = f"value {index + 1} has a quote in its middle"
                    raise StyleMismatch(
                        file, rows.lines[row], cause, "Quote the value and double it, or add --no-quotes."
                    )
                if column:
                    evidence.add(file, column, cells, rows)
        return evidence


def null_marker(evidence: StyleEvidence, options: ExportOptions) -> str | None:
    """What stands for NULL in a text column, or None if nothing does. Raises if the files leave that in doubt."""
    if options.null is not None:
        return None if options.null == NO_NULL else options.null
    # An empty cell in a typed column settles nothing: it is NULL there whatever the marker is.
    written = evidence.markers - {""}
    if len(written) == 1:
        return written.pop()
    # A program that quotes every value quotes its marker too.
    all_quoted = bool(evidence.first_quoted) and not (evidence.unquoted_text or evidence.unquoted_typed)
    maybe = {cell.strip('"'): at for cell, at in evidence.maybe_nulls.items() if all_quoted or '"' not in cell}
    if evidence.escapes:
        maybe.pop("", None)
    if not written:
        if "" in evidence.sure_nulls and (evidence.quoted_empty or "\\N" not in maybe):
            return ""
        if "\\N" in maybe and not (evidence.quoted_empty and "" in maybe and not all_quoted):
            return "\\N"
        if evidence.quoted_empty and not all_quoted and "" in maybe and "\\N" not in maybe:
            return ""
        if evidence.escapes and not evidence.has_header:
            return "\\N"
    if not maybe:
        return None
    marker, place = next(iter(maybe.items()))
    raise ExportError(
        f"{place}: {marker or 'the empty value'} may be NULL or text.",
        f"Add --null '{marker}' if it is NULL, or --null {NO_NULL} if it is text.",
    )
