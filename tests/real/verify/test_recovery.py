"""Late rows, stopped parts, lost offsets and kills."""

import logging
from contextlib import closing

from confluent_kafka import OFFSET_END, TopicPartition

from lakefeed.connectors.sql_source import SqlSource
from lakefeed.lake.store import Store
from lakefeed.relational.verify.checkpoint import Checkpoint
from lakefeed.relational.verify.repair import Corrections
from lakefeed.verify import VerifyOptions, verify_tables
from lakefeed.verify.ingest_wait import IngestWait
from tests.real.connectors.shop import on
from tests.real.verify.support import found, unseen, verify


def loaded(shop, pipeline, rows=50):
    shop.orders(rows)
    pipeline.add("orders")
    pipeline.capture()
    shop.run("UPDATE orders SET status = 'first' WHERE id > 40")
    pipeline.run("snapshot", "orders")
    pipeline.drain()


@on("mariadb")
def test_with_no_consumer_it_ends_and_goes_on_after_a_drain(shop, pipeline):
    loaded(shop, pipeline)
    shop.run("UPDATE orders SET status = 'late' WHERE id = 1", "DELETE FROM orders WHERE id = 2")
    unseen(pipeline, "UPDATE orders SET status = 'lost' WHERE id = 3")
    pipeline.flush()
    report = verify(pipeline, "--repair", "--wait", 1, "--settle", 0, status=75)
    assert (report["state"], report["pending"], found(report)) == ("waiting", 3, set())
    assert "lakefeed ingest" in report["errors"][0]["fix"]

    pipeline.drain()
    report = verify(pipeline, "--settle", 0, status=1)
    assert (report["resumed_rows"], found(report)) == (50, {("changed", "3", "status")})
    assert "may only be late" in report["notes"][0]
    assert verify(pipeline, "--settle", 0, status=1)["resumed_rows"] == 0


@on("postgres")
def test_a_row_that_never_rests_is_no_difference_and_a_newer_change_beats_a_correction(shop, pipeline, monkeypatch):
    loaded(shop, pipeline)
    wait, write = IngestWait.wait, Corrections.write

    def change_and_wait(ingestion):
        shop.run("UPDATE orders SET total = total + 1 WHERE id = 1")
        pipeline.drain()
        wait(ingestion)
        shop.run("UPDATE orders SET total = total + 1 WHERE id = 1")

    def change_and_write(*arguments):
        shop.run("UPDATE orders SET status = 'newer' WHERE id = 2", "DELETE FROM orders WHERE id = 3")
        pipeline.drain()
        write(*arguments)

    monkeypatch.setattr(IngestWait, "wait", change_and_wait)
    monkeypatch.setattr(Corrections, "write", change_and_write)
    unseen(pipeline, "UPDATE orders SET status = 'lost' WHERE id IN (2, 3)")
    shop.run("UPDATE orders SET total = total + 1 WHERE id = 1")
    report = verify(pipeline, "--repair", "--settle", "1h")  # The later events prove that ingestion has passed.
    assert (report["busy"], found(report)) == (1, {("changed", "2", "status"), ("changed", "3", "status")})
    pipeline.assert_equal("orders")


@on("mariadb")
def test_repair_brings_back_a_table_that_lost_offsets(shop, pipeline):
    loaded(shop, pipeline)
    shop.run("UPDATE orders SET status = 'lost' WHERE id < 9", "DELETE FROM orders WHERE id = 10")
    pipeline.flush()
    admin = pipeline.broker.admin()
    for done in admin.delete_records(
        [TopicPartition(pipeline.topic("orders"), n, OFFSET_END) for n in range(3)]
    ).values():
        done.result()
    shop.run("UPDATE orders SET status = 'kept' WHERE id = 1")
    pipeline.flush()
    assert "verify --repair" in pipeline.run("ingest", "--drain", status=1).err
    assert verify(pipeline, status=1)["state"] == "failed"
    assert verify(pipeline, "--repair")["repaired"] == 9
    shop.run("UPDATE orders SET status = 'after' WHERE id = 2")
    pipeline.drain()
    pipeline.run("merge")
    pipeline.assert_equal("orders")


@on("postgres")
def test_repair_mends_an_unchanged_value_that_the_lake_never_had(shop, pipeline):
    long = f"(SELECT string_agg(md5(n::text), '') FROM {shop.numbers(1000)})"
    shop.run(
        "CREATE TABLE pages (id INT PRIMARY KEY, views INT, body TEXT)", "INSERT INTO pages VALUES (1, 0, 'short')"
    )
    pipeline.add("pages")
    pipeline.capture()
    pipeline.run("snapshot", "pages")
    unseen(pipeline, f"INSERT INTO pages VALUES (2, 0, {long})")
    shop.run("UPDATE pages SET views = 1")
    pipeline.drain()
    assert "left unchanged" in pipeline.run("merge", status=1).err
    assert found(verify(pipeline, "--repair", "--settle", 0)) == {("changed", "2", "body")}
    shop.run("UPDATE pages SET views = 2")
    pipeline.drain()
    pipeline.run("merge")
    pipeline.assert_equal("pages")


@on("postgres")
def test_a_repair_stores_nothing_that_the_connector_masks(shop, pipeline):
    shop.run("CREATE TABLE cards (id INT PRIMARY KEY, uses INT, number TEXT)")
    pipeline.add("cards")
    pipeline.capture(**{"column.mask.with.4.chars": r".*\.number"})
    shop.run("INSERT INTO cards VALUES (1, 0, 'private'), (2, 0, 'private')")
    unseen(pipeline, "UPDATE cards SET uses = 1 WHERE id = 2")
    pipeline.drain()
    assert found(verify(pipeline, "--repair", "--settle", 0)) == {("changed", "2", "uses")}
    assert [tuple(row.values()) for row in pipeline.rows("cards")] == [(1, 0, "****"), (2, 1, "****")]


@on("postgres")
def test_a_replica_that_is_behind_the_lake_raises_no_alarm(shop, pipeline, tmp_path):
    loaded(shop, pipeline)
    with closing(shop.server.replica(tmp_path / "replica")) as replica:
        pipeline.add("orders", source=shop.url("orders", replica))
        replica.pause()
        shop.run("UPDATE orders SET status = 'newer' WHERE id < 9")
        pipeline.drain()
        assert "behind the lake" in pipeline.run("verify", "--wait", 0, status=75).err
        replica.resume()
        assert verify(pipeline)["state"] == "equal"


@on("mariadb")
def test_a_killed_run_is_resumed_with_what_it_had_found(shop, lake, monkeypatch):
    word = "CONCAT(CASE n % 2 WHEN 0 THEN 'a' ELSE 'B' END, n)"
    shop.run(
        "CREATE TABLE words (word VARCHAR(9) PRIMARY KEY, n INT)",
        f"INSERT INTO words SELECT {word}, n FROM {shop.numbers(3000)}",
    )
    lake.add("words")
    lake.run("snapshot", "words")
    shop.run("UPDATE words SET n = 0 WHERE word IN ('a10', 'B999')", "DELETE FROM words WHERE word IN ('a100', 'B1')")
    with lake.running("verify", "--rate", 50):
        lake.wait(lambda: list(lake.folder.glob("lake/state/words/verify/*/standing.json")), "save its progress")

    spans, checksums = [], SqlSource.checksums
    monkeypatch.setattr(
        SqlSource, "checksums", lambda self, span, *rest: spans.append(span) or checksums(self, span, *rest)
    )
    report = verify(lake, status=1)
    assert 0 < report["resumed_rows"] < report["rows"] == 3000
    assert all(span.after for span in spans)
    assert found(report) == {("changed", "a10", "n"), ("changed", "B999", "n"), ("extra", "a100"), ("extra", "B1")}


@on("mariadb")
def test_comparing_needs_no_right_to_write(shop, lake, monkeypatch):
    shop.orders(20)
    lake.add("orders")
    lake.run("snapshot", "orders")
    shop.run(
        "UPDATE orders SET status = 'paid', total = 0 WHERE id = 7",
        "DELETE FROM orders WHERE id = 12",
        "INSERT INTO orders (id, customer, status) VALUES (21, 1, 'new')",
    )

    def refuse(store, path):
        raise PermissionError(path)

    monkeypatch.setattr(Store, "create", refuse)
    logged = []
    monkeypatch.setattr(logging.getLogger(Checkpoint.__module__), "filters", [logged.append])
    [report] = verify_tables(lake.config, [lake.config.table("orders")], VerifyOptions(save_every=0))
    assert (report.errors, report.state, report.found) == ([], "different", 3)
    assert ["cannot be resumed" in record.getMessage() for record in logged] == [True]
    result = lake.run("verify", status=1)
    assert [" ".join(line.split()) for line in result.out.splitlines() if "─" not in line] == [
        "orders: different. The lake had 20 rows; 1 missing, 1 extra, 1 changed.",
        "row key columns",
        "changed id=7 status, total",
        "extra id=12",
        "missing id=21",
        "Mend them with `lakefeed verify --repair --table orders`.",
    ]


@on("postgres")
def test_one_table_s_trouble_leaves_the_others_compared(shop, lake):
    shop.orders(5)
    shop.orders(5, "fresh")
    shop.orders(0, "empty")
    lake.table("bare", topics=["bare"])
    assert "no `source`" in lake.run("verify", status=2).err
    for table in ("gone", "fresh", "orders", "empty"):
        lake.add(table)
    lake.run("snapshot", "orders")
    result = lake.run("verify", "--json", status=2)
    assert [report["state"] for report in result.json] == ["failed", "waiting", "equal", "equal"]
    assert all(words in result.err for words in ("has no table", "lakefeed snapshot fresh", "Passed over"))
