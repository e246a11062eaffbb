"""Works out how delimited files quote, escape and write NULL, from all their rows, or asks where they leave doubt."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.exports.cells import ESCAPED_LETTERS, Misfit, Rows, Style, badly_quoted, escaped_positions
from lakefeed.exports.files import File
from lakefeed.exports.header import HeaderNames
from lakefeed.exports.layout import FileLayout, laid_out_rows
from lakefeed.exports.options import NO_NULL, ExportError, ExportOptions
from lakefeed.model.types import Column

MARKERS = ("\\N", "NULL", "null", "")
_MARKER_CELLS = pa.array([cell.encode() for marker in MARKERS for cell in (marker, f'"{marker}"')])
_TAB = ord("\t")


def holds_any_text(column: Column) -> bool:
    return column.type.kind in ("text", "binary") and not column.type.precision and column.declared != "uuid"


@dataclass
class StyleEvidence:
    """What the cells look like when the files are cut in one style. Places are those of the first sighting."""

    quotes: bool
    escapes: bool
    has_header: bool = False
    header_has_cr: bool = False
    all_crlf: bool = True
    first_cr: str = ""
    sure_nulls: dict[str, str] = field(default_factory=dict)  # markers in columns that cannot hold them as text
    maybe_nulls: dict[str, str] = field(default_factory=dict)
    quoted: str = ""
    needed_quotes: bool = False
    doubled_quotes: bool = False
    quoted_empty: bool = False
    bare_text: bool = False
    bare_typed: bool = False
    backslash: str = ""

    def see(self, file: File, column: Column, cells: pa.Array, rows: Rows) -> None:
        def place(mask: pa.Array) -> str:
            row = pc.index(mask, True).as_py()
            return f"{file.path}, line {rows.lines[row]}, column {column.name!r}" if row >= 0 else ""

        is_text, is_marker = holds_any_text(column), pc.is_in(cells, _MARKER_CELLS)
        for cell in pc.unique(cells.filter(is_marker)).to_pylist():
            self.quoted_empty |= cell == b'""' and is_text
            if not is_text:
                self.sure_nulls.setdefault(cell.decode(), place(pc.equal(cells, cell)))
            elif column.nullable:
                self.maybe_nulls.setdefault(cell.decode(), place(pc.equal(cells, cell)))
        is_quoted = pc.starts_with(cells, '"')
        has_bare = not pc.all(pc.or_(is_quoted, is_marker), min_count=0).as_py()
        self.bare_text |= has_bare and is_text
        self.bare_typed |= has_bare and not is_text
        if len(quoted := cells.filter(is_quoted)):
            self.quoted = self.quoted or place(is_quoted)
            self.doubled_quotes = self.doubled_quotes or _any(quoted, r'(?s)^".*[^\\]"".*"$|^""".*"$')
            self.needed_quotes = self.needed_quotes or self.doubled_quotes or not is_text or _any(quoted, "[\t\n]")
        if not self.backslash:
            self.backslash = place(pc.and_not(pc.match_substring(cells, "\\"), is_marker))

    @property
    def markers(self) -> set[str]:
        return {cell.strip('"') for cell in self.sure_nulls}


def _any(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


class TextFiles:
    """Delimited files that one program wrote, each with its delimiter."""

    def __init__(self, files: list[tuple[File, int]], names: HeaderNames, options: ExportOptions) -> None:
        self._files, self._names, self._options = files, names, options
        self._tabbed = files[0][1] == _TAB

    def rows(self, quotes: bool, escapes: bool, crlf: bool = True) -> Iterator[tuple[File, Style, FileLayout, Rows]]:
        layout = None
        for file, delimiter in self._files:
            style = Style(delimiter, quotes, escapes, crlf)
            for layout, rows in laid_out_rows(file, style, self._names, self._options, layout):  # noqa: B020
                yield file, style, layout, rows

    def survey(self) -> StyleEvidence:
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
            except Misfit as fault:
                faults.append(fault)
        if not readings:
            raise max(faults, key=lambda fault: fault.line)
        if len(readings) == 1 or not readings[0].backslash:
            return readings[0]
        return readings[self._are_escapes(readings[0], escaped)]

    def keeps_cr(self, survey: StyleEvidence) -> bool:
        """MySQL does not escape a CR, so one at the end of a row may be data."""
        is_line_end = survey.header_has_cr if survey.has_header else survey.all_crlf
        return not is_line_end and not survey.quoted and (self._tabbed or survey.escapes)

    def _are_escapes(self, literal: StyleEvidence, escaped: set[int]) -> bool:
        """Both readings fit, so it depends on which program could have written the rest."""
        if literal.markers & {"", "null"} or (literal.quotes and literal.doubled_quotes):
            return False
        if self._tabbed and not (literal.quotes and literal.quoted):
            if literal.markers or literal.maybe_nulls.keys() & {"\\N", "NULL"} or ord("\\") in escaped:
                return True
            if not literal.has_header:
                return True
        elif not self._tabbed and escaped & ESCAPED_LETTERS and (literal.has_header or literal.quoted):
            return False  # INTO OUTFILE never writes \n or \t
        raise ExportError(
            f"{literal.backslash}: the backslash may be an escape or part of the text.",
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
            return self._look(self._options.quotes, escapes)
        try:
            survey = self._look(True, escapes)
        except Misfit as fault:
            try:
                bare = self._look(False, escapes)
            except Misfit as other:
                raise (other if self._tabbed and other.line > fault.line else fault) from None
            if bare.quoted and not self._tabbed:
                raise fault from None
            return bare
        if self._tabbed and survey.quoted and survey.bare_text and not (survey.needed_quotes or "" in survey.markers):
            raise ExportError(
                f"{survey.quoted}: the quotes may enclose the value or be part of it.",
                "Add --no-quotes for mysql --batch, INTO OUTFILE and COPY's text format, or else --quotes.",
            )
        return survey

    def _look(self, quotes: bool, escapes: bool) -> StyleEvidence:
        survey = StyleEvidence(quotes, escapes)
        for file, style, layout, rows in self.rows(quotes, escapes):
            survey.has_header |= layout.has_header
            survey.header_has_cr |= layout.header_has_cr
            survey.all_crlf &= bool(rows.has_cr.all())
            if not survey.first_cr and rows.has_cr.any():
                survey.first_cr = f"{file.path}, line {rows.lines[rows.has_cr.argmax()]}"
            for index, column in enumerate(layout.columns):
                cells = rows.column(index)
                if quotes and (row := pc.index(badly_quoted(cells, style), True).as_py()) >= 0:
                    cause = f"value {index + 1} has a quote in its middle"
                    raise Misfit(file, rows.lines[row], cause, "Quote the value and double it, or add --no-quotes.")
                if column:
                    survey.see(file, column, cells, rows)
        return survey


def null_marker(survey: StyleEvidence, options: ExportOptions) -> str | None:
    """What stands for NULL in a text column."""
    if options.null is not None:
        return None if options.null == NO_NULL else options.null
    written = survey.markers - {""}
    if len(written) == 1:
        return written.pop()
    # A program that quotes every value quotes its marker too.
    all_quoted = bool(survey.quoted) and not (survey.bare_text or survey.bare_typed)
    maybe = {cell.strip('"'): at for cell, at in survey.maybe_nulls.items() if all_quoted or '"' not in cell}
    if survey.escapes:
        maybe.pop("", None)
    if not written:
        if "" in survey.sure_nulls and (survey.quoted_empty or "\\N" not in maybe):
            return ""
        if "\\N" in maybe and not (survey.quoted_empty and "" in maybe and not all_quoted):
            return "\\N"
        if survey.quoted_empty and not all_quoted and "" in maybe and "\\N" not in maybe:
            return ""
        if survey.escapes and not survey.has_header:
            return "\\N"
    if not maybe:
        return None
    marker, place = next(iter(maybe.items()))
    raise ExportError(
        f"{place}: {marker or 'the empty value'} may be NULL or text.",
        f"Add --null '{marker}' if it is NULL, or --null {NO_NULL} if it is text.",
    )
