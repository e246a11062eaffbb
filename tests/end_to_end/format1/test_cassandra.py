"""The cells and the deletes that format 1 stored keep their write times."""

from tests.cassandra.messages import Connector, sent_again


def cells(rows):
    return {id: (row["name"], row["note"]) for id, row in rows.items()}


def test_old_cells_and_deletes_win_by_their_write_times(rig, old_lake):
    lake = old_lake("cassandra")
    assert lake.status()["state"] == "ok"
    assert cells(rig.live("items")) == {2: ("b", "a"), 4: ("a", "a"), 6: ("a", "a")}
    connector = Connector("debezium", lake.shop.stream.topic, ["p", "id"], ["name", "note"])
    lake.shop.records += [
        *map(sent_again, lake.old_records[:6]),  # the inserts, of which two were deleted in rows that have left raw
        connector.update([1, 2], 15, {"name": "too old", "note": "c"}),
        connector.insert([1, 3], 21, {"name": "back"}),
        connector.delete([1, 6], 10),
    ]
    lake.ingest()
    rig.run("compact")
    rig.run("merge")
    assert cells(rig.merged("items")) == cells(rig.live("items")) == {2: ("b", "c"), 3: ("back", None), 4: ("a", "a")}
