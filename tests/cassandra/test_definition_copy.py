"""Merges and queries read the lake's copy of a table's definition, and never ask the cluster."""

import pytest

from lakefeed.cassandra.cql.ddl import read_table
from lakefeed.errors import NotReady
from lakefeed.lake import paths
from tests.cassandra.messages import Connector
from tests.servers.base import HOST, free_port
from tests.support.direct import Direct


def store_copy(lake, columns):
    definition = read_table(f"CREATE TABLE ks.items (id int PRIMARY KEY, {columns})", ["items"], "the test")
    lake.store.write_document(paths.cql_definition("items"), definition)


def test_with_the_cluster_down_a_table_merges_or_waits_for_the_copy(tmp_path):
    lake = Direct(tmp_path, {"source": [f"cassandra://{HOST}:{free_port()}/ks/items"]})
    lake.ingest([Connector("debezium", "app.ks.items", ["id"], ["v"]).insert([1], 10, {"v": 7})])
    with pytest.raises(NotReady, match="waits for ingest to copy its definition"):
        lake.merge()
    store_copy(lake, "v int")
    assert lake.merge().rows == 1

    lake.ingest([Connector("debezium", "app.ks.items", ["id"], ["v", "extra"]).update([1], 11, {"extra": "x"})])
    with pytest.raises(NotReady, match="waits for ingest to copy the definition of extra"):
        lake.query("FROM items")
    store_copy(lake, "v int, extra text")
    assert lake.query("SELECT v, extra FROM items").to_pylist() == [{"v": 7, "extra": "x"}]
