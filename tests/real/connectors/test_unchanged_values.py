"""PostgreSQL leaves unchanged TOAST values out of its log, and for some types Debezium then sends null."""

import json

from lakefeed.connectors.postgres.ddl import POSTGRES_DDL
from lakefeed.debezium.placeholders import lacks_placeholder
from tests.real.connectors.shop import on

MANY = "FROM generate_series(1, 400) AS n"
# A type of pgvector's name that is read and written as text, which is all that Debezium sees of one.
VECTOR = [
    "CREATE TYPE vector",
    "CREATE FUNCTION vector_in(cstring) RETURNS vector LANGUAGE internal IMMUTABLE STRICT AS 'textin'",
    "CREATE FUNCTION vector_out(vector) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'textout'",
    "CREATE TYPE vector (INPUT = vector_in, OUTPUT = vector_out, STORAGE = external)",
]
LARGE = {
    "float8[]": f"(SELECT array_agg(n / 8.0) {MANY})",
    "numeric[]": f"(SELECT array_agg(n / 8.0) {MANY})",
    "timestamp[]": f"(SELECT array_agg(timestamp '2026-01-01' + n * interval '1 s') {MANY})",
    "inet[]": f"(SELECT array_agg(inet '10.0.0.0' + n) {MANY})",
    "vector": f"(SELECT array_to_json(array_agg(n + 0.125))::text::vector {MANY})",
    "varbit": "repeat('10', 10000)::varbit",
    "bigint[]": f"(SELECT array_agg(n) {MANY})",
    "text[]": f"(SELECT array_agg(md5(n::text)) {MANY})",
    "uuid[]": f"(SELECT array_agg(md5(n::text)::uuid) {MANY})",
}


def create(shop, table, type):
    shop.run(
        f"CREATE TABLE {table} (id INT PRIMARY KEY, n INT, v {type})",
        f"ALTER TABLE {table} ALTER v SET STORAGE EXTERNAL",  # These values would compress well.
    )


@on("postgres")
def test_exactly_the_types_that_are_listed_have_no_placeholder(shop, pipeline):
    shop.run(*VECTOR)
    tables = {f"t{number}": type for number, type in enumerate(LARGE)}
    for table, type in tables.items():
        create(shop, table, type)
        pipeline.add(table, snapshot="none", source=[])
    pipeline.capture()
    for table, type in tables.items():
        shop.run(f"INSERT INTO {table} VALUES (1, 1, {LARGE[type]})", f"UPDATE {table} SET n = 2")
    pipeline.drain()

    runs = {run["table"]: run for run in pipeline.run("merge", "--json", status=1).json}
    for table, type in tables.items():
        [row] = pipeline.query(f"SELECT json_record FROM raw.{table} WHERE op = 'u'")["json_record"].to_pylist()
        sent_as_null = json.loads(row)["v"] is None
        assert sent_as_null == lacks_placeholder(POSTGRES_DDL.column("v", type)), type
        if sent_as_null:
            assert "null in column 'v'" in runs[table]["message"], type
        else:
            assert len(pipeline.merged(table)[1]["v"]) == 400, type


@on("postgres")
def test_the_advised_fix_mends_the_rows_and_keeps_them_right(shop, pipeline):
    large = LARGE["float8[]"]
    create(shop, "items", "float8[]")
    pipeline.add("items", snapshot="none", mode="history")
    pipeline.capture()
    shop.run(f"INSERT INTO items VALUES (1, 1, {large}), (2, 1, {large}), (3, 1, '{{1.5}}'), (4, 1, NULL)")
    shop.run("UPDATE items SET v = NULL, n = 2 WHERE id > 2")
    pipeline.drain()
    pipeline.run("merge")
    pipeline.assert_equal("items")

    # The two messages look the same, though one value stays and the other goes.
    shop.run("UPDATE items SET n = 3 WHERE id = 1", "UPDATE items SET n = 3, v = NULL WHERE id = 2")
    pipeline.drain()
    assert "REPLICA IDENTITY FULL" in pipeline.run("merge", "--json", status=1).json[0]["message"]
    shop.run("ALTER TABLE items REPLICA IDENTITY FULL")
    assert pipeline.run("verify", "--repair", "--json", "--settle", "1s", "--rate", 0).json[0]["repaired"] == 2
    pipeline.run("merge")
    pipeline.assert_equal("items")

    shop.run(f"INSERT INTO items VALUES (5, 1, {large})", "UPDATE items SET n = 4, id = id + 10")
    shop.run("UPDATE items SET n = 5", "UPDATE items SET v = NULL WHERE id = 15")
    pipeline.drain()
    pipeline.run("merge")
    pipeline.assert_equal("items")
    assert len(pipeline.merged("items")[11]["v"]) == 400
