from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from lakefeed.storage.duckdb_files import SharedFile


def test_another_threads_seek_does_not_move_a_read():
    with SharedFile(pa.BufferReader(b"0123456789")) as file, ThreadPoolExecutor(1) as other:
        file.seek(2)
        other.submit(file.seek, 7).result()
        assert file.read(2) == b"23"
        assert other.submit(file.read).result() == b"789"
        assert file.read(1) == b"4"
