"""Matches an export's column names to the table's."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches

from lakefeed.exports.options import ExportError, ExportOptions, shown
from lakefeed.model.types import Column, Definition


def _folded(name: str) -> str:
    """Without the differences of case, quoting and spacing that programs make in a header."""
    return unicodedata.normalize("NFC", name).strip().strip('`"').casefold().replace(" ", "_")


class HeaderNames:
    def __init__(self, definition: Definition, options: ExportOptions) -> None:
        self.definition = definition
        self._exact: dict[str, Column | None] = {column.name: column for column in definition.columns}
        for old, new in options.renames.items():
            for _ in options.renames:  # Follows a chain of renames, and ends even if they form a circle.
                if new and new in options.renames and new not in self._exact:
                    new = options.renames[new]
            if new is None or new in self._exact:
                self._exact.setdefault(old, self._exact.get(new or ""))
        self._exact |= dict.fromkeys(options.ignore_columns)
        self._by_folded_name: dict[str, list[str]] = defaultdict(list)
        for name in self._exact:
            self._by_folded_name[_folded(name)].append(name)

    def knows(self, name: str) -> bool:
        return name in self._exact or len(self._by_folded_name.get(_folded(name), ())) == 1

    def column(self, name: str, place: str) -> Column | None:
        """None for a column that is to be left out."""
        if not self.knows(name):
            fix = "If it was renamed since, add it to the table's `renames`; if it was dropped, add --ignore-column."
            if similar := get_close_matches(name[:200], self._exact, 1):
                fix = f"Did you mean {similar[0]}? {fix}"
            raise ExportError(f"{place}: the table has no column {shown(name)}.", fix)
        return self._exact[name if name in self._exact else self._by_folded_name[_folded(name)][0]]

    def columns(self, names: Sequence[str], place: str) -> list[Column | None]:
        columns = [self.column(name, place) for name in names]
        seen = set()
        for column in filter(None, columns):
            if column.name in seen:
                raise ExportError(f"{place}: the column {column.name!r} is there twice.", "Export it once.")
            seen.add(column.name)
        return columns

    def is_header(self, cells: Sequence[str]) -> bool:
        """True if most of the cells name columns, or they name all of the key's."""
        known = sum(map(self.knows, cells))
        key = {_folded(name) for name in self.definition.key}
        return 2 * known > len(cells) or (bool(key) and key <= set(map(_folded, cells)))
