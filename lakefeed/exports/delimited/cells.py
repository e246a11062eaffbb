"""Cuts delimited text into cells, a block at a time.

Arrow's CSV reader would lose three things that are needed here: whether a cell was quoted, which tells NULL from
text; what a backslash escaped; and the line that a row starts on.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.exports.files import MAX_ROW_BYTES, ExportFile, Indexes
from lakefeed.exports.options import ExportError, ExportOptions

_QUOTE, _BACKSLASH, _CR = b'"\\\r'
_ESCAPE = re.compile(rb"\\(.)", re.DOTALL)
_ESCAPE_OR_QUOTES = re.compile(rb'\\(.)|""', re.DOTALL)
_UNESCAPED = {
    b"0": b"\0",
    b"b": b"\b",
    b"f": b"\f",
    b"n": b"\n",
    b"r": b"\r",
    b"t": b"\t",
    b"v": b"\v",
    b"Z": b"\x1a",
    None: b'"',
}
ESCAPED_LETTERS = frozenset(b"bfnrtvZ")
SEPARATOR_LINE = re.compile(rb'"?sep=(.)"?\r?\n')  # Excel's

Bytes = np.ndarray[Any, np.dtype[np.uint8]]
Flags = np.ndarray[Any, np.dtype[np.bool_]]


@dataclass(frozen=True)
class TextStyle:
    delimiter: int
    quotes: bool
    escapes: bool
    crlf: bool = True  # a CR before a row's LF belongs to the line end, not to the last cell


class StyleMismatch(ExportError):
    """The file does not have this style, or is damaged."""

    def __init__(self, file: ExportFile, line: int, cause: str, fix: str) -> None:
        super().__init__(f"{file.path}, line {line}: {cause}.", fix)
        self.line = line


@dataclass(frozen=True)
class CutRows:
    """Cells as they are written, quotes and escapes included."""

    cells: pa.Array
    firsts: Indexes  # for each row: the number of its first cell,
    widths: Indexes  # how many cells it has,
    lines: Indexes  # and the line of the file on which it starts
    has_cr: Flags  # the row ends in CR LF

    def column(self, index: int) -> pa.Array:
        return self.cells.take(self.firsts + index)

    def first_row(self) -> pa.Array:
        return self.cells[self.firsts[0] : self.firsts[0] + self.widths[0]]

    def without_first(self) -> "CutRows":
        return CutRows(self.cells, self.firsts[1:], self.widths[1:], self.lines[1:], self.has_cr[1:])


def escaped_positions(data: Bytes) -> Indexes:
    """Where the bytes are that a backslash escapes; the last may be just past the end."""
    slashes = np.flatnonzero(data == _BACKSLASH)
    # In a run of backslashes, the first, the third and so on escape the byte that follows them.
    count = np.arange(len(slashes))
    run_starts = np.maximum.accumulate(np.where(np.diff(slashes, prepend=-2) != 1, count, 0))
    positions: Indexes = slashes[(count - run_starts) % 2 == 0] + 1
    return positions


def read_rows(
    file: ExportFile, style: TextStyle, options: ExportOptions, keep_blank: bool = False
) -> Iterator[CutRows]:
    """Leaves out the lines above the header, and blank rows unless `keep_blank` asks for them."""
    blocks = file.blocks(options)
    first = next(blocks)
    newline = b"\r" if b"\r" in first and b"\n" not in first and style.crlf and not style.escapes else b"\n"
    skipped = options.skip_lines or (1 if SEPARATOR_LINE.match(first) else 0)
    first = b"".join(first.split(newline, skipped)[skipped:])
    pending, line, seen_cr = b"", 1 + skipped, False
    left_over = 0  # the bytes of the incomplete row that the last cut ended in
    for block in chain([first], blocks, [None]):  # None is the end of the file
        if block is None and not pending:
            return
        pending += newline if block is None else block
        if block is not None and len(pending) <= min(2 * left_over, MAX_ROW_BYTES):
            continue  # a long row is not cut again for each of its blocks
        rows, used = _cut(pending, style, newline[0], line, keep_blank)
        line += pending.count(newline, 0, used)
        pending = pending[used:]
        left_over = len(pending)
        if len(rows.firsts):
            seen_cr = seen_cr or bool(rows.has_cr.any())
            rows.has_cr[-1] |= block is None and seen_cr  # a last row without a line end counts as the others
            yield rows
        if len(pending) > MAX_ROW_BYTES:
            raise StyleMismatch(file, line, "the row is longer than 64 MiB", "Look for a quote that is never closed.")
    if pending:
        raise StyleMismatch(file, line, "the file ends inside a value", "Close its quote, or export the file again.")


def _cut(block: bytes, style: TextStyle, newline: int, line: int, keep_blank: bool) -> tuple[CutRows, int]:
    """The block's complete rows, and how many bytes they take."""
    data = np.frombuffer(block, np.uint8)[: block.rfind(newline) + 1]
    # Cells end at the delimiters and newlines that are neither escaped nor inside quotes.
    is_newline = data == newline
    special = is_newline | (data == style.delimiter)
    if style.quotes:
        special |= data == _QUOTE
    if style.escapes:
        escaped = escaped_positions(data)
        special[escaped[escaped < len(data)]] = False
    ends = np.flatnonzero(special)
    if style.quotes:
        is_quote = data[ends] == _QUOTE
        ends = ends[~is_quote & ~np.logical_xor.accumulate(is_quote)]
    lasts = np.flatnonzero(is_newline[ends])  # the number of each row's last cell
    if not len(lasts):
        return CutRows(pa.array([], pa.binary()), lasts, lasts, lasts, np.zeros(0, bool)), 0
    ends = ends[: lasts[-1] + 1]
    used = int(ends[-1]) + 1
    starts = np.concatenate(([0], ends[:-1] + 1))
    firsts = np.concatenate(([0], lasts[:-1] + 1))
    has_cr = (data[ends[lasts] - 1] == _CR) & (ends[lasts] > starts[lasts])
    if style.crlf:
        ends[lasts[has_cr]] -= 1
    widths = lasts - firsts + 1
    filled = keep_blank | (ends[lasts] - starts[firsts] >= widths)  # the row has more than delimiters
    lines = line + np.searchsorted(np.flatnonzero(is_newline), starts[firsts])
    # Cells and the gaps between them alternate in one array over the block's own bytes.
    offsets = np.column_stack((starts, ends)).ravel().astype(np.int32)
    spans = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(block)])
    cells = spans.take(np.arange(0, len(spans), 2))
    # A line of only spaces is blank too.
    for row in np.flatnonzero((widths == 1) & filled & (not keep_blank))[:1000]:
        filled[row] = not block[starts[firsts[row]] : ends[lasts[row]]].isspace()
    has_cr |= newline == _CR
    return CutRows(cells, firsts[filled], widths[filled], lines[filled], has_cr[filled]), used


def badly_quoted(cells: pa.Array, style: TextStyle) -> pa.Array:
    """True for each cell that has a quote which neither encloses it nor is doubled or escaped."""
    pattern = r'(?s)^("([^"\\]|\\.|"")*"|([^"\\]|\\.)*)$' if style.escapes else r'(?s)^("([^"]|"")*"|[^"]*)$'
    return pc.invert(pc.match_substring_regex(cells, pattern))


def unquoted(cells: pa.Array, style: TextStyle) -> pa.Array:
    """The values that the cells stand for."""
    if style.quotes and pc.any(quoted := pc.starts_with(cells, '"')).as_py():
        cells = pc.if_else(quoted, pc.binary_slice(cells, 1, -1), cells)
        if not style.escapes:
            return pc.replace_substring(cells, '""', '"')
    if style.escapes:
        marked = pc.match_substring_regex(cells, r'\\|""' if style.quotes else r"\\").fill_null(False)
        escape = _ESCAPE_OR_QUOTES if style.quotes else _ESCAPE
        values = [escape.sub(lambda m: _UNESCAPED.get(m[1], m[1]), cell) for cell in cells.filter(marked).to_pylist()]
        cells = pc.replace_with_mask(cells, marked, pa.array(values, pa.binary()))
    return cells
