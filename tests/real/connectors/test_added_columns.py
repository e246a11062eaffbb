"""Columns that are added while real Debezium streams: the rows from before equal the database's, or the table stops."""

import pytest

from tests.real.connectors.shop import on
from tests.support.rig import source_columns

SCHEMALESS = {"key.converter.schemas.enable": False, "value.converter.schemas.enable": False}

# Each leaves rows 1 and 2 as they are.
KNOWN_TO_THE_CATALOG = [
    "ADD ok boolean DEFAULT false NOT NULL",
    "ALTER ok DROP DEFAULT",
    "ADD label varchar(20) DEFAULT 'it''s'",
    "ALTER label DROP DEFAULT",
    "ADD later text",
    "ALTER later SET DEFAULT 'new'",
    "ADD changed numeric(6,2) DEFAULT 1.25",
    "ALTER changed SET DEFAULT 7",
    "ADD tag text NOT NULL DEFAULT upper('x')",
    "ADD seen timestamptz NOT NULL DEFAULT now()",
    "ADD day date DEFAULT current_date",
    "ADD sizes int[] DEFAULT '{1,2}'",
    "ADD data bytea DEFAULT '\\x00ff'",
    """ADD doc jsonb DEFAULT '{"a": [1]}'""",
]
# For each column, its definition. PostgreSQL rewrites the table to give each row a value of its own.
ONE_FOR_EACH_ROW = {
    "serial": "serial",
    "identity": "bigint GENERATED ALWAYS AS IDENTITY",
    "token": "text DEFAULT gen_random_uuid()",
    "chance": "numeric(9,8) DEFAULT random()",
}


def start(shop, pipeline, tables, **connector):
    for table in tables:
        shop.run(f"CREATE TABLE {table} (id int PRIMARY KEY, n int)", f"INSERT INTO {table} VALUES (1, 1), (2, 2)")
        pipeline.add(table)
    pipeline.capture(**{"snapshot.mode": "initial"} | connector)


def assert_merged_equal(pipeline, table):
    pipeline.run("merge", "--table", table)
    merged = source_columns(pipeline.delta("merged", table)).to_pylist()
    assert sorted(merged, key=lambda row: row["id"]) == pipeline.rows(table)
    pipeline.assert_equal(table)


@on("postgres")
@pytest.mark.parametrize("connector", [{}, SCHEMALESS], ids=["schemas", "no schemas"])
def test_older_rows_take_the_value_in_postgresqls_catalog(shop, pipeline, connector):
    start(shop, pipeline, ["items"], **connector)
    pipeline.table("items", debezium={"decimal.handling.mode": "string"})
    pipeline.drain()
    pipeline.run("merge")
    shop.run(
        *(f"ALTER TABLE items {clause}" for clause in KNOWN_TO_THE_CATALOG), "INSERT INTO items VALUES (3, 3, true)"
    )
    pipeline.drain()
    pipeline.run("merge")

    merged = pipeline.merged("items")
    names = [name for name in merged[1] if name != "doc"]
    expected = shop.run(f"SELECT {', '.join(names)}, doc::text FROM items ORDER BY id")
    assert [tuple(merged[id].values()) for id in sorted(merged)] == expected
    assert (merged[1]["ok"], merged[1]["label"], merged[1]["later"], merged[1]["tag"]) == (False, "it's", None, "X")


@on("postgres")
def test_a_running_ingest_copies_the_definition_that_a_query_needs(shop, pipeline):
    start(shop, pipeline, ["items"], **SCHEMALESS)
    with pipeline.running("ingest"):
        pipeline.wait(lambda: pipeline.raw("items").state.events == 2, "ingest the snapshot")
        shop.run(
            "ALTER TABLE items ADD day date NOT NULL DEFAULT '2020-01-02'",
            "ALTER TABLE items ALTER day DROP DEFAULT",
            "INSERT INTO items VALUES (3, 3, '2021-03-04')",
        )
        pipeline.wait(lambda: pipeline.raw("items").state.events == 3, "ingest the new row")
        assert_merged_equal(pipeline, "items")


@on("postgres")
def test_what_the_catalog_cannot_show_stops_the_table_until_the_advice_is_followed(shop, pipeline):
    each_row = [f"with_{name}" for name in ONE_FOR_EACH_ROW]
    start(shop, pipeline, [*each_row, "rewritten", "unsourced", "filled", "listed"])
    for table in ("unsourced", "listed"):
        pipeline.table(table, source=[])
    shop.run("ALTER TABLE listed ADD x int[] DEFAULT '{1,2}'", "INSERT INTO listed VALUES (3, 3)")
    for name, definition in ONE_FOR_EACH_ROW.items():
        shop.run(f"ALTER TABLE with_{name} ADD x {definition}", f"INSERT INTO with_{name} VALUES (3, 3)")
    for table in ("rewritten", "unsourced", "filled"):
        shop.run(
            f"ALTER TABLE {table} ADD x boolean DEFAULT false NOT NULL",
            f"ALTER TABLE {table} ALTER x DROP DEFAULT",
            f"INSERT INTO {table} VALUES (3, 3, true)",
            f"VACUUM FULL {table}",
        )
    shop.run("UPDATE filled SET n = 0")
    pipeline.drain()

    runs = {run["table"]: run for run in pipeline.run("merge", "--json", status=1).json}
    assert runs.pop("filled")["state"] == "succeeded"
    assert all(run["state"] == "failed" and "backfill" in run["message"] for run in runs.values()), runs
    for table in each_row:
        pipeline.run("snapshot", table)
    for table in ("rewritten", "unsourced"):
        pipeline.table(table, backfill={"x": False})
    pipeline.table("listed", backfill={"x": "[1, 2]"})
    for table in (*runs, "filled"):
        assert_merged_equal(pipeline, table)


@on("postgres")
def test_a_generated_column_is_left_out_from_the_start_and_named(shop, pipeline):
    shop.run(
        "CREATE TABLE items (id int PRIMARY KEY, note text, shout text GENERATED ALWAYS AS (upper(note)) STORED)",
        "INSERT INTO items VALUES (1, 'a'), (2, 'b')",
    )
    pipeline.add("items")
    pipeline.capture(**{"snapshot.mode": "initial"})
    for note in ("b", "c"):
        pipeline.drain()
        assert "'shout' is left out" in pipeline.run("merge").err
        assert pipeline.merged("items") == {1: {"id": 1, "note": "a"}, 2: {"id": 2, "note": note}}
        shop.run("UPDATE items SET note = 'c' WHERE id = 2")


@on("postgres")
def test_a_column_that_is_replaced_or_rescaled_unseen_stops_the_table_until_it_is_loaded(shop, pipeline):
    tables = ["swapped", "readded", "rescaled", "confirmed", "with_a_row_between"]
    for table in tables:
        shop.run(
            f"CREATE TABLE {table} (id int PRIMARY KEY, x numeric(6,2))", f"INSERT INTO {table} VALUES (1, 1), (2, 2)"
        )
        pipeline.add(table)
    pipeline.capture(**{"snapshot.mode": "initial", "decimal.handling.mode": "precise"} | SCHEMALESS)
    pipeline.drain()
    pipeline.run("merge")
    shop.run(
        "ALTER TABLE swapped ADD better numeric(6,2)",
        "UPDATE swapped SET better = x * 10",
        "ALTER TABLE swapped DROP x",
        "ALTER TABLE swapped RENAME better TO x",
        "ALTER TABLE readded DROP x, ADD x numeric(6,2)",
        "UPDATE rescaled SET x = 5 WHERE id = 1",
        "ALTER TABLE rescaled ALTER x TYPE numeric(12,4)",
        "ALTER TABLE confirmed ALTER x TYPE numeric(12,4)",
        "ALTER TABLE with_a_row_between DROP x",
        "INSERT INTO with_a_row_between VALUES (4)",
        "ALTER TABLE with_a_row_between ADD x numeric(6,2) DEFAULT 9",
        *(f"INSERT INTO {table} VALUES (3, 3)" for table in tables),
    )
    pipeline.table("swapped", renames={"better": None})
    pipeline.drain()

    runs = {run["table"]: run for run in pipeline.run("merge", "--json", status=1).json}
    assert runs.pop("with_a_row_between")["state"] == "succeeded"
    assert all(run["state"] == "failed" and "lakefeed snapshot" in run["message"] for run in runs.values()), runs
    pipeline.table("confirmed", types={"x": "decimal(12,4)"})
    for table in ("swapped", "readded", "rescaled"):
        pipeline.run("snapshot", table)
    shop.run(*(f"INSERT INTO {table} VALUES (5, 5)" for table in tables))
    pipeline.drain()
    for table in tables:
        assert_merged_equal(pipeline, table)


@on("mysql")
def test_older_rows_take_what_mysql_gave_them_or_the_table_stops(shop, pipeline):
    computed = {
        "with_now": "DATETIME DEFAULT CURRENT_TIMESTAMP",
        "with_number": "INT NOT NULL AUTO_INCREMENT UNIQUE",
        "with_enum": "ENUM('a', 'b') NOT NULL",
    }
    start(shop, pipeline, ["items", *computed])
    shop.run(
        "ALTER TABLE items ADD ok bool DEFAULT b'1' NOT NULL",
        "ALTER TABLE items ALTER ok DROP DEFAULT",
        "ALTER TABLE items ADD later varchar(9), ADD count int NOT NULL, ADD word varchar(9) NOT NULL, "
        "ADD price decimal(6,2) NOT NULL, ADD data blob NOT NULL",
        "ALTER TABLE items ALTER later SET DEFAULT 'new', ALTER count SET DEFAULT 5",
        "INSERT INTO items (id, ok, word, price, data) VALUES (3, 0, 'w', 1.5, 'd')",
    )
    for table, definition in computed.items():
        shop.run(f"ALTER TABLE {table} ADD x {definition}", f"INSERT INTO {table} (id) VALUES (3)")
    pipeline.drain()

    states = {run["table"]: run["state"] for run in pipeline.run("merge", "--json", status=1).json}
    assert states == {"items": "succeeded"} | dict.fromkeys(computed, "failed")
    for table in computed:
        pipeline.run("snapshot", table)
    for table in states:
        assert_merged_equal(pipeline, table)
