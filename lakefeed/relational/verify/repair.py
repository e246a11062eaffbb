"""Writes the source's rows into raw as corrections."""

import duckdb
import pyarrow as pa
from msgspec.structs import replace

from lakefeed import sql
from lakefeed.config import Config, Table
from lakefeed.lake.loads import Load, LoadPlace
from lakefeed.lake.raw import RawFile
from lakefeed.model.types import holds_documents
from lakefeed.relational.verify.pairing import ColumnPairing
from lakefeed.table.model import CurrentRows
from lakefeed.transforms.mask import Mask


class Corrections:
    """They are committed at `place`, which must have been noted before the source's rows were read."""

    def __init__(
        self,
        config: Config,
        table: Table,
        db: duckdb.DuckDBPyConnection,
        *,
        lake: CurrentRows,
        pairing: ColumnPairing,
        place: LoadPlace,
    ) -> None:
        self._config, self._table, self._db = config, table, db
        self._lake, self._pairing, self._place = lake, pairing, place

    def write(self, keys: str, source_rows: str, batch_rows: int) -> None:
        """For each row of the relation `keys`, commits its row in `source_rows`, or a delete if there is none."""
        pairing = self._pairing
        # The lake may have taken a masked column's new name from the catalog, before any event could stop it.
        if not holds_documents(pairing.source_columns):
            Mask(self._table).require_present(column.name for column in pairing.source_columns)
        definition, values = pairing.correction()
        same_key = pairing.same_key("wanted", "theirs")
        found = f"{source_rows} AS theirs SEMI JOIN {keys} AS wanted ON {same_key}"
        if pairing.unpaired:  # A column that cannot be read from the source keeps the value that the lake has.
            lake_values, kept = pairing.kept_values(self._lake.rows(), self._place.shard)
            if kept:
                values |= {name: f"_kept{at}" for at, name in enumerate(kept)}
                found += f" LEFT JOIN ({lake_values}) AS ours ON {pairing.same_key('ours', 'theirs')}"
        row = ", ".join(f"{value} AS {sql.identifier(name)}" for name, value in values.items())
        key = ", ".join(f"_k{at} AS {sql.identifier(pair.source.name)}" for at, pair in enumerate(pairing.key))

        with Load(self._config, self._table, self._lake.raw, self._place, definition, list(values)) as load:
            files = self._stage(load, f"SELECT {row} FROM {found}", batch_rows, deleted=False)
            if not pairing.key_is_hashed:  # A delete needs the key's true value, which only the source knew.
                gone = f"SELECT {key} FROM {keys} AS wanted ANTI JOIN {source_rows} AS theirs ON {same_key}"
                files += self._stage(load, gone, batch_rows, deleted=True)
            load.commit(files, complete=False)

    def declare_complete(self, as_of_ms: int) -> None:
        """Records that the shard has all that its source had at `as_of_ms`. That makes up for records lost before."""
        place = replace(self._place, taken_ms=as_of_ms, id=self._place.id + "w")  # a load of its own, with no rows
        definition, _ = self._pairing.correction()
        with Load(self._config, self._table, self._lake.raw, place, definition) as load:
            load.commit([], complete=True)

    def _stage(self, load: Load, query: str, batch_rows: int, *, deleted: bool) -> list[RawFile]:
        files: list[RawFile] = []
        for rows in self._db.sql(query).to_arrow_reader(batch_rows):
            files += load.write(pa.table(rows), deleted)
        return files
