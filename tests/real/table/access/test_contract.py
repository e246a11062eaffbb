"""What every `TableSourceAccess` promises, shown by running the jobs on it against a real server."""

import threading
from contextlib import closing

import pytest

from lakefeed import clock
from lakefeed.errors import NotReady, UsageError
from lakefeed.exports import ExportError
from lakefeed.snapshot import ScanOptions, load_export, scan_sources
from lakefeed.verify import VerifyOptions, verify_tables
from tests.real.cassandra.conftest import Keyspace
from tests.real.connectors.shop import Shop
from tests.support.rig import Rig

ROWS = 300


class Items:
    """The table `items (id, n)` in a source with no stream, and a lake for it."""

    def __init__(self, rig, run, url):
        self.rig, self.run = rig, run
        rig.table("items", source=url)
        self.table = rig.config.table("items")
        run("CREATE TABLE items (id int PRIMARY KEY, n int)")

    def in_source(self):
        return sorted(map(tuple, self.run("SELECT id, n FROM items")))

    def in_lake(self):
        return sorted((row["id"], row["n"]) for row in self.rig.query("SELECT id, n FROM items").to_pylist())

    def scan(self, options=None, **arguments):
        [report] = scan_sources(self.rig.config, [self.table], options, **arguments)
        return report

    def stop_a_scan(self):
        stop = threading.Event()

        def stop_once_begun(label, rows, expected_rows):
            if rows:
                stop.set()

        return self.scan(ScanOptions(connections=2, rate=50, chunk_rows=10), progress=stop_once_begun, stop=stop)

    def load(self, content, **arguments):
        path = self.rig.folder / "items.csv"
        path.write_text(content)
        return load_export(self.rig.config, self.table, path, clock.now_ms(), **arguments)

    def verify(self, **options):
        [report] = verify_tables(self.rig.config, [self.table], VerifyOptions(**options))
        return report

    def loads_under_way(self):
        return list(self.rig.folder.glob("lake/state/items/loads/*/place.json"))


@pytest.fixture(params=["mariadb", "postgres", "cassandra"])
def items(request, servers, tmp_path):
    rows = [(id, 0) for id in range(ROWS)]
    with closing(Rig(tmp_path)) as rig:
        if request.param == "cassandra":
            with closing(Keyspace(request.getfixturevalue("cassandra"))) as keyspace:
                items = Items(rig, keyspace.run, f"{keyspace.url}/items")
                keyspace.run_many("INSERT INTO items (id, n) VALUES (?, ?)", rows)
                yield items
        else:
            shop = Shop(servers(request.param))
            items = Items(rig, shop.run, shop.url("items"))
            shop.run(f"INSERT INTO items VALUES {', '.join(map(str, rows))}")
            yield items


def test_a_stopped_scan_shows_nothing_and_the_next_reads_each_other_row_once(items):
    stopped = items.stop_a_scan()
    assert ([type(error) for error in stopped.errors], stopped.rows, stopped.loaded_shards) == ([NotReady], 0, 0)
    items.rig.run("query", "FROM items", status=75)

    resumed = items.scan(ScanOptions(connections=3))
    assert (resumed.errors, resumed.rows, resumed.shards, resumed.loaded_shards) == ([], ROWS, 1, 1)
    assert 0 < resumed.resumed_rows < ROWS
    assert items.in_lake() == items.in_source()
    assert items.loads_under_way() == []
    assert items.scan(missing=True).shards == 0


def test_a_scan_begins_anew_if_the_table_was_altered(items):
    items.stop_a_scan()
    items.run("ALTER TABLE items ADD added int")
    report = items.scan()
    assert (report.errors, report.rows, report.resumed_rows) == ([], ROWS, 0)
    assert "added" in items.rig.live("items")[0]
    assert items.loads_under_way() == []


def test_an_export_replaces_the_history_unless_it_fails(items):
    items.scan()
    files = set(items.rig.folder.glob("lake/raw/**/*.parquet"))
    with pytest.raises(ExportError, match="line 4"):
        items.load("id,n\n1,5\n2,6\nx,7\n", file_bytes=1)
    with pytest.raises(UsageError, match="shard"):
        items.load("id,n\n1,5\n", shard="unknown")
    assert set(items.rig.folder.glob("lake/raw/**/*.parquet")) == files
    assert items.loads_under_way() == []
    assert items.in_lake() == items.in_source()

    assert items.load("id,n\n1,5\n2,6\n").rows == 2
    assert items.in_lake() == [(1, 5), (2, 6)]


def test_a_comparison_finds_each_kind_of_difference_and_only_a_repair_changes_the_lake(items):
    items.scan()
    scanned = items.in_lake()
    assert items.verify().state == "equal"
    items.run("UPDATE items SET n = 1 WHERE id = 7")
    items.run("DELETE FROM items WHERE id = 8")
    items.run("INSERT INTO items (id, n) VALUES (-1, 0)")

    report = items.verify()
    assert (report.state, report.rows, report.missing, report.extra, report.changed) == ("different", ROWS, 1, 1, 1)
    found = {(row.kind, row.key_text, *row.columns) for row in report.differences}
    assert found == {("changed", "id=7", "n"), ("extra", "id=8"), ("missing", "id=-1")}
    assert items.in_lake() == scanned

    report = items.verify(repair=True, limit=1)
    assert (report.state, report.repaired, len(report.differences)) == ("repaired", 3, 1)
    assert items.in_lake() == items.in_source()
    assert items.loads_under_way() == []
    assert items.verify().state == "equal"


def test_a_stopped_comparison_is_never_equal(items):
    items.scan()
    stop = threading.Event()
    [report] = verify_tables(items.rig.config, [items.table], progress=lambda *_: stop.set(), stop=stop)
    assert report.state == "waiting"
    assert "Stopped before the end" in report.errors[0].cause
