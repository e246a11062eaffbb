"""Ingest copies a table's definition into the lake, so that a merge needs no cluster."""

from tests.cassandra.messages import Connector
from tests.servers.base import HOST, free_port


def test_ingest_copies_new_columns_and_a_column_that_the_source_lacks_stops_the_table(rig, keyspace):
    def ingest(write_time, **cells):
        rig.table("t", source=f"{keyspace.url}/t")
        rig.send([Connector("debezium", "app.ks.t", ["id"], list(cells)).insert([1], write_time, cells)])
        rig.run("ingest", "--drain")
        rig.table("t", source=f"cassandra://{HOST}:{free_port()}/{keyspace.name}/t")  # as if the cluster were down

    keyspace.run("CREATE TABLE t (id int PRIMARY KEY, v int)")
    rig.table("t", topics=["app.ks.t"], snapshot="none")
    ingest(10, v=7)
    rig.run("merge")
    assert rig.merged("t") == {1: {"id": 1, "v": 7}}

    keyspace.run("ALTER TABLE t ADD extra text")
    ingest(11, extra="x")
    assert rig.live("t") == {1: {"id": 1, "v": 7, "extra": "x"}}

    ingest(12, stranger=1)
    assert "stranger, which its source lacks" in rig.run("merge", status=1).err
