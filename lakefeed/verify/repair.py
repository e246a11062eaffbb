"""Writes the source's rows into raw as corrections."""

import duckdb
import pyarrow as pa
from msgspec.structs import replace

from lakefeed import sql
from lakefeed.config import Config, Table
from lakefeed.lake.loads import Load, LoadPlace
from lakefeed.lake.raw import RawFile, RawTable
from lakefeed.verify.comparison import RowComparison
from lakefeed.verify.lake_rows import LakeRows


def write_corrections(
    config: Config,
    table: Table,
    live: LakeRows,
    place: LoadPlace,
    db: duckdb.DuckDBPyConnection,
    comparison: RowComparison,
    keys: str,
    source_rows: str,
    batch_rows: int,
) -> None:
    """For each of `keys`: its row among `source_rows`, which were read after `place` was noted, or else a delete."""
    definition, held = comparison.correction()
    same = comparison.same_key("wanted", "theirs")
    found = f"{source_rows} AS theirs SEMI JOIN {keys} AS wanted ON {same}"
    lake_values, kept = comparison.kept_values(live.rows(), place.shard) if comparison.unpaired else ("", [])
    if kept:
        held |= {name: f"_kept{at}" for at, name in enumerate(kept)}
        found += f" LEFT JOIN ({lake_values}) AS ours ON {comparison.same_key('ours', 'theirs')}"
    row = ", ".join(f"{value} AS {sql.identifier(name)}" for name, value in held.items())
    key = ", ".join(f"_k{at} AS {sql.identifier(pair.source.name)}" for at, pair in enumerate(comparison.key))
    queries = {False: f"SELECT {row} FROM {found}"}
    if not comparison.hides_key:  # A delete needs the key that only the source knew.
        queries[True] = f"SELECT {key} FROM {keys} AS wanted ANTI JOIN {source_rows} AS theirs ON {same}"
    load = Load(config, table, live.raw, place, definition, list(held))
    try:
        files: list[RawFile] = []
        for deleted, query in queries.items():
            for rows in db.sql(query).to_arrow_reader(batch_rows):
                files += load.write(pa.table(rows), deleted)
        load.commit(files, complete=False)
    except BaseException:
        load.abandon()
        raise


def declare_whole(
    config: Config, table: Table, raw: RawTable, place: LoadPlace, comparison: RowComparison, as_of_ms: int
) -> None:
    """The shard has all that its source had when the comparison began. That makes up for records lost before."""
    earlier = replace(place, taken_ms=as_of_ms, id=place.id + "w")
    Load(config, table, raw, earlier, comparison.correction()[0]).commit([], complete=True)
