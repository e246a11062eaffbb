"""A table without a key, between a real database and a real connector."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.real.verify.support import unseen, verify


@contextmanager
def inserting(shop):
    """Transactions of equal rows, until the block ends."""
    stop = threading.Event()

    def insert():
        with shop.connect() as connection, connection.cursor() as cursor:
            for number in itertools.takewhile(lambda _: not stop.wait(0.004), itertools.count()):
                row = f"INSERT INTO logs VALUES ('busy', {number % 3})"
                for statement in "BEGIN", row, row, "COMMIT":
                    cursor.execute(statement)

    with ThreadPoolExecutor(1) as pool:
        inserted = pool.submit(insert)
        try:
            yield
        finally:
            stop.set()
        inserted.result()


def insert_at_one_position(shop):
    if shop.mysql:
        compressed = ["SET binlog_transaction_compression = ON"] if shop.kind == "mysql" else []
        shop.run(*compressed, "BEGIN", *["INSERT INTO logs VALUES ('bulk', 1), ('bulk', 1)"] * 3, "COMMIT")
        return
    with shop.connect() as connection, connection.cursor().copy("COPY logs FROM STDIN") as copy:
        copy.write("bulk\t1\n" * 6)


def test_snapshots_scans_and_verify_count_every_equal_row(shop, pipeline):
    def assert_equal():
        pipeline.drain()
        pipeline.run("merge")
        rows = pipeline.delta("merged", "logs")
        assert Counter(zip(*rows.select(["line", "n"]).to_pydict().values(), strict=True)) == Counter(
            shop.run("SELECT * FROM logs")
        )

    shop.run("CREATE TABLE logs (line VARCHAR(9), n INT)", "INSERT INTO logs VALUES ('a', 1), ('a', 1), (NULL, NULL)")
    if not shop.mysql:
        shop.run("ALTER TABLE logs REPLICA IDENTITY FULL")
    pipeline.add("logs", mode="append")
    pipeline.create_topic(pipeline.topic("logs"), 3)
    pipeline.capture(**{"snapshot.mode": "initial"})
    insert_at_one_position(shop)
    assert_equal()

    with inserting(shop):
        pipeline.run("snapshot", "logs")
        with pipeline.running("ingest"):
            assert verify(pipeline, "--settle", "5s")["state"] == "equal"
    assert_equal()

    unseen(pipeline, "DELETE FROM logs WHERE line = 'a'", "INSERT INTO logs VALUES ('bulk', 1)")
    pipeline.drain()
    report = verify(pipeline, "--settle", "1s", "--repair")
    assert (report["state"], report["missing"], report["extra"]) == ("repaired", 1, 2)
    assert_equal()

    shop.run("DELETE FROM logs WHERE line = 'bulk'")
    pipeline.flush()
    assert "deletes a row" in pipeline.run("ingest", "--drain", status=1).err
    pipeline.run("heal")
    insert_at_one_position(shop)
    assert_equal()
    pipeline.run("monitor", "--once")
