"""Sorting the lake's text keys as the source sorts them.

The source is asked how it orders each character. That is exact for simple collations and close for the others.
Where it is wrong, rows land in a neighbouring range and are then compared one by one. More is read from the source in
that case, but the result is the same.
"""

from collections.abc import Sequence
from itertools import pairwise

import duckdb

from lakefeed import sql
from lakefeed.connectors import Source
from lakefeed.connectors.sql_source import as_sql
from lakefeed.model.types import Column

_MOST_CHARACTERS = 4000
_FIRST_RANK = 0x21

Ranks = dict[int, int | None]  # by code point; None for a character that the collation skips


def sort_value(db: duckdb.DuckDBPyConnection, source: Source, column: Column, table: str, value: str) -> str:
    """SQL by which a column of a DuckDB table sorts like the source's."""
    if column.type.kind == "numeric":
        return f"TRY_CAST({value} AS DOUBLE)"
    if column.type.kind != "text" or column.declared == "uuid":
        return value
    letters = f"SELECT DISTINCT unnest(string_split({value}, '')) AS letter FROM {table}"
    found = db.sql(f"SELECT letter FROM ({letters}) WHERE unicode(letter) > 0 ORDER BY 1 LIMIT {_MOST_CHARACTERS}")
    alphabet = [letter for (letter,) in found.fetchall()]
    if not alphabet or (ranks := _character_ranks(source, column, alphabet)) is None:
        return value
    # `translate` removes the characters that have no replacement, so the skipped ones come last.
    skipped_last = "".join(map(chr, sorted(ranks, key=lambda code: ranks[code] is None)))
    return f"translate({value}, {sql.literal(skipped_last)}, {sql.literal(skipped_last.translate(ranks))})"


def _character_ranks(source: Source, column: Column, alphabet: Sequence[str]) -> Ranks | None:
    """A table for `str.translate` after which texts sort by code point, or None if they do so already."""
    # Each character is sorted twice, followed by 0 and by 9. Letters that differ only in case or accent then
    # interleave, as in a0 A0 a9 A9, and get one rank.
    probes = [character + digit for character in alphabet for digit in "09"]
    ranks: Ranks = {}
    rank = _FIRST_RANK
    begun: set[int] = set()  # the characters whose 0 has come and whose 9 has not
    for index in as_sql(source).sort(column, [*probes, "5"]):
        if index == len(probes):  # Only a skipped character has its 0 before the bare 5 and its 9 after it.
            ranks |= dict.fromkeys(begun)
        elif index % 2 == 0:
            begun.add(ord(probes[index][0]))
            ranks.setdefault(ord(probes[index][0]), rank)
        else:
            begun.discard(ord(probes[index][0]))
            rank += 1
    in_code_order = [ranks[code] or 0 for code in sorted(ranks)]
    return None if all(0 < low < high for low, high in pairwise(in_code_order)) else ranks
