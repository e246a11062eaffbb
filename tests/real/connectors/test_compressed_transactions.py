"""With binlog_transaction_compression, a transaction has one position, and `row` starts again at each statement."""

from tests.real.connectors.shop import on


@on("mysql")
def test_the_last_statement_of_a_compressed_transaction_wins(shop, pipeline):
    shop.run("CREATE TABLE items (id INT PRIMARY KEY, name TEXT)")
    pipeline.add("items", snapshot="none")
    pipeline.table("versions", topics=[pipeline.topic("items")], snapshot="none", mode="history")
    pipeline.capture()
    shop.run("INSERT INTO items VALUES " + ", ".join(f"({id}, 'old')" for id in range(1, 9)))
    shop.run(
        "SET binlog_transaction_compression = ON",
        "BEGIN",
        "UPDATE items SET name = 'a'",
        "UPDATE items SET name = 'b' WHERE id > 4",
        "UPDATE items SET name = 'a' WHERE id = 8",
        "DELETE FROM items WHERE id IN (3, 7)",
        "INSERT INTO items VALUES (7, 'again'), (9, 'new')",
        "DELETE FROM items WHERE id = 9",
        "COMMIT",
    )
    pipeline.drain()
    # Without compression, each statement would have a position of its own.
    positions = "SELECT count(DISTINCT log_order[9:16]) AS n FROM raw.versions WHERE op <> 'c'"
    assert pipeline.query(positions)["n"].to_pylist() == [1]

    expected = dict(shop.run("SELECT * FROM items"))
    assert expected == {1: "a", 2: "a", 4: "a", 5: "b", 6: "b", 7: "again", 8: "a"}
    pipeline.assert_equal("items")
    pipeline.run("compact")
    pipeline.run("merge")
    for table in ("items", "versions"):
        assert {id: row["name"] for id, row in pipeline.merged(table).items()} == expected
    current = pipeline.query("SELECT id, name FROM history.versions WHERE _valid_to IS NULL ORDER BY id")
    assert [tuple(row.values()) for row in current.to_pylist()] == sorted(expected.items())
