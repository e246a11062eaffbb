"""The guard, the row filters and the reads of single rows, behind a real connector."""

import pytest

from lakefeed.errors import TableStopped
from lakefeed.kafka.connect import with_withheld_columns
from lakefeed.lake.heal_journal import HealJournal
from lakefeed.relational.source_guard import SourceGuard
from lakefeed.remedies import ReadRowsInDoubt
from lakefeed.verify import read_rows
from tests.real.connectors.shop import Shop, on
from tests.real.verify.support import verify

LARGE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)"


def require_right_source(pipeline, table):
    SourceGuard(pipeline.config, pipeline.store).require_connectors_database(pipeline.config.table(table))


def read_rows_in_doubt(pipeline, table):
    require_right_source(pipeline, table)
    config = with_withheld_columns(pipeline.config)
    return read_rows(config, config.table(table), ReadRowsInDoubt()).read


@on("postgres")
def test_a_key_update_under_a_filtered_publication_costs_one_row(shop, pipeline):
    shop.run(
        "CREATE TABLE docs (id INT PRIMARY KEY, body TEXT, secret TEXT)",
        f"INSERT INTO docs SELECT id, {LARGE}, 'hidden' FROM generate_series(1, 30) id",
        "CREATE PUBLICATION every FOR ALL TABLES",
        "CREATE PUBLICATION few FOR TABLE docs (id, body) WHERE (id < 10)",
    )
    pipeline.add("docs")
    pipeline.configure(connect={"url": pipeline.connect.url})
    pipeline.capture(**{"publication.name": "few", "publication.autocreate.mode": "disabled"})
    shop.run("ALTER PUBLICATION few ADD TABLE marks")
    require_right_source(pipeline, "docs")
    pipeline.run("snapshot", "docs")
    shop.run("UPDATE docs SET id = 0 WHERE id = 1")
    pipeline.drain()
    assert "left unchanged" in pipeline.run("query", "FROM docs", status=1).err
    assert read_rows_in_doubt(pipeline, "docs") == 1
    expected = shop.run("SELECT id, body FROM docs WHERE id < 10 ORDER BY id")
    assert [tuple(row.values()) for row in pipeline.rows("docs")] == expected
    assert verify(pipeline)["state"] == "equal"


@on("postgres")
def test_ingest_goes_on_after_a_swap_that_came_as_tombstones(shop, pipeline):
    shop.run(
        "CREATE TABLE seats (id INT PRIMARY KEY DEFERRABLE, name TEXT)",
        "ALTER TABLE seats REPLICA IDENTITY FULL",
        "INSERT INTO seats SELECT id, 'guest ' || id FROM generate_series(1, 30) id",
    )
    pipeline.add("seats")
    flatten = {"type": "io.debezium.transforms.ExtractNewRecordState", "add.fields": "op,lsn,source.ts_ms"}
    pipeline.capture(transforms="flat", **{f"transforms.flat.{name}": value for name, value in flatten.items()})
    pipeline.run("snapshot", "seats")
    shop.run("UPDATE seats SET id = 3 - id WHERE id < 3", "UPDATE seats SET name = 'later' WHERE id = 9")
    pipeline.flush()
    assert "lakefeed heal" in pipeline.run("ingest", "--drain", status=1).err
    pipeline.run("heal")
    assert sum(entry.rows_read for entry in HealJournal(pipeline.store, "seats").entries()) == 1
    pipeline.drain()
    pipeline.assert_equal("seats")


@on("mysql")
def test_the_snapshot_override_and_the_database_come_from_the_connector(shop, pipeline):
    shop.orders(30)
    (staging := Shop(shop.server)).orders(30)
    pipeline.add("orders")
    pipeline.configure(connect={"url": pipeline.connect.url})
    setting, name = "snapshot.select.statement.overrides", f"{shop.name}.orders"
    pipeline.capture(**{setting: name, f"{setting}.{name}": f"SELECT * FROM {name} WHERE id > 27"})
    pipeline.run("snapshot", "orders")
    shop.run("UPDATE orders SET status = 'paid' WHERE id = 1")
    pipeline.drain()
    require_right_source(pipeline, "orders")
    assert [row["id"] for row in pipeline.rows("orders")] == [1, 28, 29, 30]
    assert verify(pipeline, "--settle", 0)["state"] == "equal"
    pipeline.add("orders", source=staging.url("orders"))
    with pytest.raises(TableStopped, match="is not in the database that the connector reads"):
        require_right_source(pipeline, "orders")
