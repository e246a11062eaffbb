"""No read of the source brings in a row or a value that the connector withholds, and verify agrees."""

import pytest

from lakefeed.remedies import ReadRows
from lakefeed.snapshot import scan_sources
from lakefeed.verify import VerifyOptions, read_rows, verify_tables
from tests.real.connectors.shop import on
from tests.support.direct import Direct

OVERRIDES = "snapshot.select.statement.overrides"


def lake_of(shop, folder, topics=(), **debezium):
    folder.mkdir(exist_ok=True)
    return Direct(folder, {"source": shop.url("items"), "topics": list(topics), "debezium": debezium})


def scan(lake):
    return scan_sources(lake.config, [lake.table])[0]


def verify(lake):
    return verify_tables(lake.config, [lake.table], VerifyOptions(repair=True, rate=0))[0]


def read(lake, *ids):
    lake.raw.refresh()
    [shard] = lake.raw.state.shards
    return read_rows(lake.config, lake.table, ReadRows(shard, ("id",), tuple((id,) for id in ids)))


@on("postgres")
def test_the_filter_and_the_columns_of_the_connectors_publication(shop, tmp_path):
    shop.orders(9, "items")
    shop.run("CREATE PUBLICATION few FOR TABLE items (id, status) WHERE (id < 3 OR id = 9)")
    lake = lake_of(shop, tmp_path, ["db.public.items"])
    assert scan(lake).rows == 3
    assert read(lake, 2, 5).read == 1
    assert lake.live() == {id: {"id": id, "status": "new"} for id in (1, 2, 9)}
    report = verify(lake)
    assert (report.state, "note" in report.left_out) == ("equal", True)

    shop.run("CREATE PUBLICATION every FOR ALL TABLES")
    assert "publication.name" in scan(lake).errors[0].fix
    for name, rows in [("few", 3), ("every", 9)]:
        assert scan(lake_of(shop, tmp_path / name, ["db.public.items"], **{"publication.name": name})).rows == rows


@on("mariadb", "postgres")
def test_a_snapshot_override_limits_loads_and_spares_the_rows_that_the_stream_brought(shop, tmp_path):
    shop.orders(9, "items")
    name = f"{shop.name if shop.mysql else 'public'}.items"
    select = f"select i.* from {name} AS i where i.id<=2 or status = 'a;b' -- why\n order by id;"
    lake = lake_of(shop, tmp_path, **{f"{OVERRIDES}.{name}": select})
    assert scan(lake).rows == 2
    assert read(lake, 7).read == 1  # as for a row whose event left it in doubt
    assert verify(lake).state == "equal"
    shop.run("UPDATE items SET status = 'lost'")
    assert verify(lake).repaired == 3
    assert {id: row["status"] for id, row in lake.live().items()} == dict.fromkeys((1, 2, 7), "lost")


@on("postgres")
@pytest.mark.parametrize(
    "select",
    [
        "SELECT id FROM items",
        "SELECT * FROM items LIMIT 1",
        "SELECT * FROM items JOIN others USING (id)",
        "SELECT * FROM others",
        "SELECT *, '' AS note FROM items",
        "SELECT * FROM items WHERE true; SELECT 1",
        "SELECT * FROM items WHERE note = 'open",
    ],
)
def test_an_override_that_does_more_than_choose_rows_is_refused(shop, tmp_path, select):
    shop.orders(2, "items")
    lake = lake_of(shop, tmp_path, **{f"{OVERRIDES}.public.items": select})
    assert "does more than choose rows" in scan(lake).errors[0].cause
    assert not lake.live()


@on("mariadb")
def test_a_filter_transform_is_refused_until_it_is_written_as_sql(shop, tmp_path):
    shop.orders(9, "items")
    settings = {"transforms.own.type": "io.debezium.transforms.Filter"}
    assert "transforms.own.where" in scan(lake_of(shop, tmp_path, **settings)).errors[0].fix
    lake = lake_of(shop, tmp_path, **settings, **{"transforms.own.where": "id > 7"})
    assert (scan(lake).rows, read(lake, 1).read, verify(lake).state) == (2, 0, "equal")
    assert sorted(lake.live()) == [8, 9]
    assert verify(lake_of(shop, tmp_path, **settings)).state == "failed"
