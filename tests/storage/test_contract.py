"""The promises of `Storage`, checked on the disk and on every scheme. A new scheme needs a fixture `<scheme>_root`."""

import threading
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lakefeed import clock
from lakefeed.lake.store import scan_files
from lakefeed.storage.base import LockTaken
from lakefeed.storage.schemes import SCHEMES, open_storage

ODD = "a b#c?d+100% é日本 [1]*'"


@pytest.fixture
def disk_root(tmp_path):
    return str(tmp_path / ODD)


@pytest.fixture
def s3_root(bucket, proxy):
    return f"s3://{bucket}/{ODD}"


@pytest.fixture
def abfss_root(abfss_bucket):
    return f"{abfss_bucket}/{ODD}"


@pytest.fixture
def gs_root(gs_bucket):
    return f"{gs_bucket}/{ODD}"


@pytest.fixture(
    params=["disk", *(pytest.param(name, marks=[] if name == "s3" else pytest.mark.platform) for name in SCHEMES)]
)
def storage(request):
    return open_storage(request.getfixturevalue(f"{request.param}_root"))


def listed(storage, folder="", **options):
    return [file.path for file in storage.list(folder, **options)]


@pytest.mark.parametrize("path", ["a/b/c.json", "a%20b/a%2Fb\\c", "x&<y>/day=2026-03-01/0.json#1"])
def test_a_file_is_written_replaced_and_deleted_under_its_very_name(storage, path):
    if storage.root.startswith("abfss:"):  # Azure takes a backslash for a slash, so a root may not have one there.
        path = path.replace("\\", "")
    assert storage.read(path) is None
    for content in (b"first", b"", b"third"):
        storage.write(path, content)
        assert storage.read(path) == content
    assert listed(storage) == [path]
    storage.delete([path, "never/there"])
    storage.delete([])
    assert storage.read(path) is None and listed(storage) == []


def test_of_racing_writers_of_one_name_exactly_one_succeeds(storage):
    contents = [bytes([number]) for number in range(6)]
    with ThreadPoolExecutor(len(contents)) as pool:
        succeeded = list(pool.map(lambda content: storage.write_if_absent("log/1.json", content), contents))
    assert succeeded.count(True) == 1
    assert storage.read("log/1.json") == contents[succeeded.index(True)]
    assert listed(storage) == ["log/1.json"]


def test_a_reader_never_sees_a_part_of_a_write(storage):
    contents = [b"a" * 200_000, b"b" * 100]
    storage.write("note", contents[0])
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [storage.write("note", content) for content in contents * 5])
        while not writing.done():
            assert storage.read("note") in contents
        writing.result()


def test_a_stream_is_read_at_any_offset_and_a_failed_one_leaves_nothing(storage):
    with storage.create("data/whole.gz") as file:  # a name's ending must not turn compression on
        file.write(b"0123456789")
    storage.make_durable("data/whole.gz")
    with storage.open("data/whole.gz") as file:
        assert (file.size(), file.read_at(3, 4)) == (10, b"456")
    with pytest.raises(ZeroDivisionError), storage.create("data/half") as file:
        file.write(b"01234")
        raise ZeroDivisionError
    assert listed(storage) == ["data/whole.gz"]
    with pytest.raises(FileNotFoundError):
        storage.open("data/half")


def test_a_copy_outlives_its_source_and_a_move_leaves_none(storage):
    storage.write("v1/file", b"rows")
    storage.copy("v1/file", "v2/file.tmp")
    storage.delete_folder("v1")
    storage.move("v2/file.tmp", "v2/file")
    assert listed(storage) == ["v2/file"] and storage.read("v2/file") == b"rows"
    with pytest.raises(FileNotFoundError):
        storage.copy("v1/file", "v3/file")


def test_a_folder_is_listed_and_deleted_without_its_neighbours(storage):
    for path in ("t/b", "t/deep/c", "t/a", "t2/a", "t.json"):
        storage.write(path, path.encode())
    assert [(file.path, file.size) for file in storage.list("t")] == [("t/a", 3), ("t/b", 3), ("t/deep/c", 8)]
    assert all(abs(file.modified_ms - clock.now_ms()) < 60_000 for file in storage.list("t"))
    assert listed(storage, "t", recursive=False) == ["t/a", "t/b"]
    assert listed(storage, "missing") == [] and not storage.is_known_empty("t")
    storage.delete_empty_folders(["t/deep", "missing"])
    assert storage.read("t/deep/c")
    for _ in range(2):
        storage.delete_folder("t")
    assert listed(storage) == ["t.json", "t2/a"]


def test_the_test_of_conditional_writes_passes_and_leaves_nothing(storage):
    storage.require_conditional_writes(".check-1")
    assert listed(storage) == []


def test_a_lock_has_one_holder_and_comes_free(storage):
    impatient = threading.Event()
    impatient.set()
    assert not storage.is_locked("target")
    for _ in range(2):
        with storage.lock("target", impatient) as is_still_held:
            with pytest.raises(LockTaken), storage.lock("target", impatient):
                pass
            with storage.lock("other", impatient):
                pass
            assert is_still_held() and storage.is_locked("target")
        assert not storage.is_locked("target")


def test_duckdb_reads_exactly_the_file_that_is_named(storage):
    for number, path in enumerate(["t/[a]*.parquet", "t/a.parquet"]):
        with storage.create(path) as file:
            pq.write_table(pa.table({"n": [number]}), file)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        for _ in range(2):
            storage.attach(connection)
        assert connection.sql(f"FROM {scan_files([storage.duckdb_url('t/[a]*.parquet')])}").fetchall() == [(0,)]


def test_messages_and_hadoop_are_given_the_same_place(storage):
    assert storage.url("raw/t") == f"{storage.root}/raw/t"
    scheme, _, place = storage.hadoop_url("raw/t").partition(":")
    assert scheme.isalnum() and place.endswith(f"/{ODD}/raw/t")
