"""Keys that change places, and records that Kafka Connect's transforms have rewritten, from real Debezium."""

from tests.real.connectors.shop import on

FLATTENED = {
    "transforms": "unwrap,route",
    "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
    "transforms.unwrap.delete.tombstone.handling.mode": "tombstone",
    "transforms.unwrap.add.headers": "op,table,lsn,source.ts_ms",
    "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
    "transforms.route.regex": r"(.*\.items)_\d",
    "transforms.route.replacement": "$1",
}
MANY_TYPES = (
    "n int NOT NULL, label text NOT NULL DEFAULT 'new', code uuid NOT NULL, total numeric(6,2) NOT NULL, "
    "placed timestamptz NOT NULL, day date NOT NULL, span interval NOT NULL, doc jsonb NOT NULL, data bytea NOT NULL, "
    "opens timetz NOT NULL, host inet NOT NULL, weight float8 NOT NULL, ok boolean NOT NULL DEFAULT true"
)
VALUES = "7, 'sent', gen_random_uuid(), 1.5, now(), now(), '1 day', '[1]', 'x', '08:00Z', '::1', 0.5, false"


@on("postgres")
def test_deferrable_keys_change_places(shop, pipeline):
    shop.run(
        "CREATE TABLE items (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, name text)",
        "ALTER TABLE items REPLICA IDENTITY FULL",
        "INSERT INTO items SELECT n, CASE WHEN n < 20 THEN 'row ' || n END FROM generate_series(1, 40) AS n",
        f"CREATE TABLE outbox (id int PRIMARY KEY, {MANY_TYPES})",
    )
    for table in ("items", "outbox"):
        pipeline.add(table)
    pipeline.capture()
    pipeline.run("snapshot", "items")
    for statements in (
        ["UPDATE items SET id = id + 1"],
        [
            "UPDATE items SET id = 5 - id WHERE id IN (2, 3)",
            "UPDATE items SET id = 10 + id % 3 WHERE id IN (10, 11, 12)",
        ],
        [
            "BEGIN; INSERT INTO items VALUES (5, 'new'); "
            "UPDATE items SET id = id + 1 WHERE id >= 5 AND name IS DISTINCT FROM 'new'; COMMIT"
        ],
    ):
        shop.run(*statements)
        pipeline.drain()
        pipeline.assert_equal("items")

    # This delete's `before` is all invented, so it differs from the row and is yet of that row.
    shop.run(f"BEGIN; INSERT INTO outbox VALUES (1, {VALUES}); UPDATE outbox SET id = 2; DELETE FROM outbox; COMMIT")
    pipeline.drain()
    pipeline.run("snapshot", "outbox")
    assert set(pipeline.query("SELECT op FROM raw.outbox WHERE topic IS NOT NULL")["op"].to_pylist()) == {"d"}


@on("postgres")
def test_flattened_tables_in_one_topic_whose_deletes_are_tombstones(shop, pipeline):
    shop.run(*(f"CREATE TABLE items_{n} (id int PRIMARY KEY, name text)" for n in (0, 1)))
    pipeline.table("items", topics=[pipeline.topic("items")])
    pipeline.capture(**FLATTENED)
    shop.run(*(f"INSERT INTO items_{n} VALUES (1, 'one of {n}'), (2, 'two of {n}')" for n in (0, 1)))
    shop.run("DELETE FROM items_0 WHERE id = 1", "UPDATE items_1 SET id = 3 WHERE id = 2")
    pipeline.drain()
    expected = shop.run("SELECT * FROM items_0 UNION ALL SELECT * FROM items_1 ORDER BY name")
    assert [tuple(row.values()) for row in pipeline.rows("items", "name")] == expected
