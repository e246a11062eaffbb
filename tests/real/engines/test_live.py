"""The live views, and every reader, while the lake changes under them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.real.engines.readers import LIVE, STORED
from tests.support.events import Stream, ms
from tests.support.rig import eventually


@pytest.fixture
def items(rig, database):
    stream = Stream(dialect="postgres")
    rig.table("items", topics=[stream.topic], snapshot="none")
    return stream


def assert_views_have(rig, readers, names):
    expected = {id: {"id": id, "name": name} for id, name in names.items()}
    assert rig.live("items") == expected
    for reader in LIVE:
        assert readers.by_key(reader, "items") == expected, reader


def test_views_stay_right_through_merges_folds_and_expiry(rig, readers, items):
    def ingest(*records):
        rig.send(records)
        rig.run("ingest", "--drain")

    # The first day's only file is never folded, so its stamps stay null after its rows are merged.
    ingest(items.insert(id=1, name="deleted later"), items.insert(id=2, name="old"))
    assert_views_have(rig, readers, {1: "deleted later", 2: "old"})
    items.now = ms("2026-03-02T12:00Z")
    ingest(items.delete(id=1), items.update(id=2, name="older"))
    ingest(items.update(id=2, name="new"))
    rig.run("compact")
    rig.run("merge")
    assert rig.query("SELECT count(*) AS n FROM raw.items WHERE stamp IS NULL AND op = 'c'")["n"][0].as_py() == 2
    assert rig.query("SELECT count(stamp) AS n FROM raw.items WHERE op = 'd'")["n"][0].as_py() == 1
    assert_views_have(rig, readers, {2: "new"})

    ingest(items.insert(id=3, name="unmerged"))
    rig.table("items", retain="0s")
    rig.configure(compact={"keep_versions": "0s"})
    assert rig.run("compact", "--json").json[0]["expired_rows"]
    assert_views_have(rig, readers, {2: "new", 3: "unmerged"})

    ingest(items.truncate(), items.insert(id=4, name="after the truncate"))
    assert_views_have(rig, readers, {4: "after the truncate"})


def test_a_view_fails_rather_than_show_wrong_rows(rig, readers, metastore, items):
    rig.send([items.insert(id=1, name="a")])
    rig.sync()
    rig.configure(metastore=None)
    items.columns = {"id": "int32", "title": "string"}
    rig.send([items.insert(id=2, title="b")])
    rig.run("ingest", "--drain")
    for reader in LIVE:
        with pytest.raises(Exception, match="does not know yet"):
            readers.rows(reader, "items", "SELECT count(*) FROM {} WHERE id = 2")

    rig.configure(metastore=metastore.uri)
    rig.run("ingest", "--drain")
    for reader in LIVE:
        with pytest.raises(Exception, match="may be a rename"):
            readers.rows(reader, "items")

    rig.table("items", renames={"name": "title"})
    rig.run("ingest", "--drain")
    for reader in LIVE:
        assert readers.by_key(reader, "items") == {1: {"id": 1, "title": "a"}, 2: {"id": 2, "title": "b"}}


def test_a_view_misses_no_truncate_or_second_snapshot_and_rounds_no_value(rig, readers, metastore, items):
    rig.send(items.snapshot([{"id": id, "name": "1"} for id in range(3)]))
    rig.sync()
    rig.send([items.update(id=0, name="2"), *items.snapshot([{"id": id, "name": "3"} for id in (1, 2)])])
    rig.run("ingest", "--drain")
    assert_views_have(rig, readers, {1: "3", 2: "3"})

    rig.configure(metastore=None)
    rig.send([items.truncate(), items.insert(id=4, name="1.7")])
    rig.run("ingest", "--drain")
    for reader in LIVE:
        with pytest.raises(Exception, match="does not know yet"):
            readers.rows(reader, "items")

    rig.configure(metastore=metastore.uri)
    rig.table("items", types={"name": "decimal(5,0)"})
    rig.run("ingest", "--drain")
    for reader in LIVE:
        with pytest.raises(Exception, match="column 'name' has more digits"):
            readers.rows(reader, "items")


@pytest.mark.long
def test_a_running_consumer_renews_the_view_and_its_checkpoints_are_read(rig, readers, items):
    rig.configure(ingest={"interval": "50ms"})
    rig.create_topic(items.topic)
    rig.start("ingest")
    for id in range(100):
        rig.send([items.insert(id=id, name="a")])
        eventually(lambda id=id: rig.raw("items").state.events > id)
        if (rig.folder / "lake/raw/items/_delta_log/_last_checkpoint").exists():
            break
    items.columns["size"] = "int32"
    rig.send([items.update(id=0, name="b", size=7)])
    eventually(
        lambda: (
            ("size",)
            in readers.trino.query(
                f"SELECT column_name FROM hive.information_schema.columns WHERE table_schema = '{readers.database}'"
            )
        )
    )
    for reader in LIVE:
        assert readers.by_key(reader, "items") == rig.live("items")


def test_queries_during_merges_never_fail_or_see_a_mix(rig, readers, items):
    """Each round rewrites every row, in several files; one adds a column and the next drops it."""
    rig.configure(merge={"file_rows": 10})
    summary = "SELECT count(*) AS n, min(name) AS least, max(name) AS most FROM {}"
    seen, stop = {reader: [] for reader in (*STORED, *LIVE)}, threading.Event()

    def ingest(round):
        rig.send([items.update(id=id, name=str(round), extra=round) for id in range(40)])
        rig.run("ingest", "--drain")

    def read(reader):
        while not stop.is_set():
            try:
                [row] = readers.rows(reader, "items", summary)
            except Exception as error:
                # Spark's Delta reader refuses any query whose table loses a column between planning and running.
                if reader == "delta-spark" and "DELTA_SCHEMA_CHANGE_SINCE_ANALYSIS" in str(error):
                    continue
                raise
            assert (row["n"], row["least"]) == (40, row["most"]), reader
            seen[reader].append(row["most"])

    def shown(round):
        for future in reading:
            if future.done():
                future.result()
        return all(str(round) in rounds for rounds in seen.values())

    # The views must know both schemas before the queries start: rows of an unknown one make them fail by design.
    narrow, wide = dict(items.columns), {"id": "int32", "extra": "int32", "name": "string"}
    for items.columns in (wide, narrow):
        ingest(0)
    rig.run("merge")
    with ThreadPoolExecutor(len(seen)) as threads:
        reading = [threads.submit(read, reader) for reader in seen]
        try:
            for round, items.columns in enumerate((wide, narrow, narrow), 1):
                ingest(round)
                rig.run("merge")
                rig.run("compact")
                eventually(lambda round=round: shown(round), "every reader to show the merge", 400)
        finally:
            stop.set()
    for future in reading:
        future.result()
    assert all(rounds == sorted(rounds) for rounds in seen.values())
