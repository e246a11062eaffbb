"""Finds repeated keys among more rows than memory holds."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lakefeed.exports.files import ExportBatch
from lakefeed.exports.options import ExportError, shown
from lakefeed.sql import connect

_MEMORY = 512 << 20


class RepeatedKeyCheck:
    """`add` writes each batch's keys to a file in `folder`, and `finish` raises if any is there twice."""

    def __init__(self, key: tuple[str, ...], folder: Path) -> None:
        self._key, self._folder = key, folder
        self._names = [f"k{index}" for index in range(len(key))]
        self._writer: pq.ParquetWriter | None = None
        self._files: dict[str, int] = {}

    def add(self, rows: pa.Table, batch: ExportBatch) -> None:
        for name in self._key:
            if rows[name].null_count:
                place = batch.place(pc.index(rows[name].is_null(), True).as_py())
                raise ExportError(f"{place}: the key column {name!r} has no value.", "Remove the row, or export again.")
        if self._key and len(rows):
            file = self._files.setdefault(f"{batch.file.path}, {batch.unit}", len(self._files))
            columns = [*rows.select(self._key).columns, np.full(len(rows), file), batch.lines]
            keys = pa.table(columns, [*self._names, "file", "line"])
            self._writer = self._writer or pq.ParquetWriter(self._folder / "keys", keys.schema, use_dictionary=False)
            self._writer.write_table(keys)

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def finish(self) -> None:
        if not self._writer:
            return
        self.close()
        key = ", ".join(self._names)
        with connect(_MEMORY, threads=2, temp_dir=self._folder) as database:
            database.read_parquet(str(self._folder / "keys")).create_view("keys")
            repeats = database.sql(
                f"SELECT file, line, concat_ws(', ', {key}) FROM keys SEMI JOIN "
                f"(SELECT {key} FROM keys GROUP BY ALL HAVING count(*) > 1 ORDER BY ALL LIMIT 1) USING ({key}) "
                "ORDER BY file, line LIMIT 2"
            ).fetchall()
        if repeats:
            first, second = (f"{list(self._files)[file]} {line}" for file, line, _ in repeats)
            raise ExportError(
                f"{second}: the key {shown(repeats[0][2])} is also at {first}.",
                "Remove the leftovers of an earlier export, load each shard by itself, or correct `primary_key`.",
            )
