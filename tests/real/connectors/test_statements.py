"""Statements that change rows with no row event, as MySQL logs them and Debezium reports them."""

from tests.real.connectors.shop import on

COLUMNS = "(id INT PRIMARY KEY, n INT)"
PARTITIONS = "PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN MAXVALUE)"


@on("mysql")
def test_each_table_is_right_or_stops_until_it_is_mended(shop, pipeline):
    stopping = {"dropped": "DROP PARTITION", "exchanged": "EXCHANGE PARTITION", "swapped": "RENAME TABLE"}
    tables = [*stopping, "truncated", "rotated", "migrated"]
    pipeline.capture()
    for table in tables:
        partitions = PARTITIONS if table == "dropped" else ""
        shop.run(f"CREATE TABLE {table} {COLUMNS} {partitions}", f"INSERT INTO {table} VALUES (1, 1), (20, 1)")
        pipeline.add(table, snapshot="none")
    shop.run(
        "ALTER TABLE dropped DROP PARTITION p0",
        f"CREATE TABLE archive {COLUMNS} {PARTITIONS}",
        "INSERT INTO archive VALUES (2, 2)",
        "DELETE FROM exchanged WHERE id = 20",
        "ALTER TABLE archive EXCHANGE PARTITION p0 WITH TABLE exchanged",
        f"CREATE TABLE staging {COLUMNS}",
        "INSERT INTO staging VALUES (3, 3)",
        "RENAME TABLE swapped TO swapped_old, staging TO swapped",
        "/* nightly */ TRUNCATE truncated",
        "ALTER TABLE rotated RENAME TO rotated_old",
        "CREATE TABLE IF NOT EXISTS rotated LIKE rotated_old",
        "CREATE TABLE _migrated_gho LIKE migrated",
        "ALTER TABLE _migrated_gho ADD extra INT DEFAULT 7",
        "INSERT INTO _migrated_gho (id, n) SELECT * FROM migrated",
        "rename /* gh-ost */ table migrated to _migrated_del, _migrated_gho to migrated",
        *(f"INSERT INTO {table} (id, n) VALUES (30, 4)" for table in tables),
    )
    pipeline.drain()
    runs = pipeline.run("merge", "--json", status=1).json
    stopped = {run["table"]: run["message"] for run in runs if run["state"] == "failed"}
    assert stopped.keys() == stopping.keys()
    assert all(stopping[table] in message for table, message in stopped.items())

    for table in ("dropped", "exchanged"):
        pipeline.run("verify", "--repair", "--settle", "1s", "--rate", 0, "--table", table)
    pipeline.run("snapshot", "swapped")
    pipeline.run("merge")
    for table in tables:
        pipeline.assert_equal(table)

    shop.run(f"DROP DATABASE {shop.name}", f"CREATE DATABASE {shop.name}")
    shop.run("CREATE TABLE marks (id INT PRIMARY KEY)")  # The pipeline waits on this table.
    shop.run(f"CREATE TABLE IF NOT EXISTS dropped {COLUMNS}", "INSERT INTO dropped VALUES (5, 5)")
    pipeline.drain()
    pipeline.assert_equal("dropped")
