"""Finds a key's rows in published files that do not have the key, by way of the untransformed rows.

A published row is told by the columns that the transform left as they were. Of rows that are equal in those, as many
must stay as have another key, and their order says which. So once they have gone, none is found again.
"""

from collections import defaultdict

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64

from lakefeed import sql
from lakefeed.erase.stored_table import StoredTable
from lakefeed.erase.typed.search import FILE, ROW, Found, Search
from lakefeed.erase.typed.versions import StoredVersion
from lakefeed.lake.delta.deletion_vectors import numbers_in
from lakefeed.lake.merged import OWN_COLUMNS
from lakefeed.table.transformed import fingerprint
from lakefeed.transforms import select
from lakefeed.transforms.typed_columns import typed_columns

_PLACES = "_lakefeed_erased_places"


def find_by_source(stored: StoredTable, search: Search, version: StoredVersion, found: Found) -> Found:
    """`found` has the rows in the untransformed files. The files that were made of one are all named, or none is."""
    assert version.source
    pieces: dict[tuple[str, str], list[str]] = defaultdict(list)
    for file in version.files:
        pieces[file.source, file.folder].append(version.side.path(file.path))
    result: Found = {}
    for (source, _), published in pieces.items():
        names = [source] if source else sorted(file.path for file in version.source.files)  # format 1 did not say
        sources = [version.source.side.path(name) for name in names]
        if found.keys() >= set(published) or found.keys().isdisjoint(sources):
            continue
        stored.connection.register(_PLACES, _places(sources, found))
        for path, numbers in search.places(_excess(stored, search, version, sources, published), published):
            result |= {own: BitMap64() for own in published if own not in result}
            result[path] |= numbers
    return result


def _places(sources: list[str], found: Found) -> pa.Table:
    numbers = {at: numbers_in(found[path]) for at, path in enumerate(sources) if path in found}
    files = np.concatenate([np.full(len(rows), at) for at, rows in numbers.items()])
    return pa.table({FILE: files, ROW: np.concatenate(list(numbers.values())), "is_erased": np.ones(len(files), bool)})


def _excess(stored: StoredTable, search: Search, version: StoredVersion, sources: list[str], files: list[str]) -> str:
    transform, passes = stored.table.transform, "true"
    if transform and version.transform == fingerprint(stored.table):
        passes = select.condition(transform, search.schema(sources[0]).names, typed_columns(stored.table))
    identity = f"md5_number(CAST(row({', '.join(map(sql.identifier, _unchanged_columns(version)))}) AS VARCHAR))"
    numbered = f"row_number() OVER (PARTITION BY identity ORDER BY {FILE}, {ROW}) AS number"
    return f"""
        WITH source AS (
            SELECT identity, {FILE}, {ROW}, coalesce(is_erased, false) AS is_erased
            FROM (SELECT {identity} AS identity, {FILE}, {ROW} FROM ({search.scan(sources)}) WHERE {passes})
            LEFT JOIN {_PLACES} USING ({FILE}, {ROW})
        ), equals AS (
            SELECT *, {numbered} FROM source WHERE identity IN (SELECT identity FROM source WHERE is_erased)
        ), staying AS (
            SELECT identity, count(*) FILTER (NOT is_erased) AS rows FROM equals GROUP BY identity
        ), published AS (
            SELECT *, {numbered} FROM (SELECT {identity} AS identity, {FILE}, {ROW} FROM ({search.scan(files)}))
            JOIN staying USING (identity)
        )
        SELECT published.* FROM published LEFT JOIN equals USING (identity, number)
        QUALIFY row_number() OVER (PARTITION BY identity ORDER BY is_erased, number) > published.rows
    """


def _unchanged_columns(version: StoredVersion) -> list[str]:
    assert version.source
    whole, derived = version.source.manifest.columns, version.shape.derived
    shared = [column for column in version.manifest.columns if column in whole]
    if derived is None:  # Any text may be a hash.
        return [column.name for column in shared if column.type.kind != "text"] + list(OWN_COLUMNS.names)
    masked = version.source.shape.derived or {}
    return [own.name for own in shared if derived.get(own.name) == masked.get(own.name)] + list(OWN_COLUMNS.names)
