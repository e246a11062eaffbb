from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from lakefeed.storage.duckdb_files import FilePart, RangeReader, SharedFile

DATA = b"0123456789"


def part(_path, start=8, end=None):
    return FilePart(DATA[start:end], len(DATA), "etag", datetime(2026, 1, 1))


def test_another_threads_seek_does_not_move_a_read():
    with SharedFile(RangeReader(part, part), "digits") as file, ThreadPoolExecutor(1) as other:
        file.seek(2)
        other.submit(file.seek, 7).result()
        assert file.read(2) == b"23"
        assert other.submit(file.read).result() == b"789"
        assert file.read(1) == b"4"
