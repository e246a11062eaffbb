"""From a Parquet file to batches of values, which still have the file's types."""

import gzip
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lakefeed.exports.files import BLOCK_BYTES, ExportBatch, ExportFile
from lakefeed.exports.header import HeaderNames
from lakefeed.exports.options import ExportError

_PANDAS_INDEX = "__index_level_0__"


def read_parquet(file: ExportFile, names: HeaderNames) -> Iterator[ExportBatch]:
    with file.open() as stream, ExitStack() as stack:
        source: object = file.path
        if isinstance(stream, gzip.GzipFile):  # Parquet is read from its end
            source = unzipped = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, unzipped)
        try:
            # INT96 read as nanoseconds would wrap around outside the years 1677 to 2262.
            parquet = pq.ParquetFile(
                source, coerce_int96_timestamp_unit="us", buffer_size=BLOCK_BYTES, pre_buffer=False
            )
            yield from _batches(file, stack.enter_context(parquet), names)
        except pa.ArrowException as error:
            raise ExportError(f"{file.path} is damaged Parquet: {error}", "Copy or export it again.") from None


def _batches(file: ExportFile, parquet: pq.ParquetFile, names: HeaderNames) -> Iterator[ExportBatch]:
    stored = [name for name in parquet.schema_arrow.names if name != _PANDAS_INDEX]
    columns = zip(stored, names.columns(stored, str(file.path)), strict=True)
    wanted = {name: column.name for name, column in columns if column}
    metadata, done = parquet.metadata, 0
    size = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
    rows = min(max(4 * BLOCK_BYTES * metadata.num_rows // max(size, 1), 1), 32_768)
    empty = [pa.RecordBatch.from_pylist([], parquet.schema_arrow)]
    for batch in parquet.iter_batches(rows) if metadata.num_rows else empty:
        numbers = np.arange(done + 1, done + len(batch) + 1)
        yield ExportBatch(file, {ours: batch[theirs] for theirs, ours in wanted.items()}, numbers, "row")
        done += len(batch)
