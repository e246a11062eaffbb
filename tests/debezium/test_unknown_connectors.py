"""A connector whose order lakefeed does not know is refused by name, and its records stay in Kafka."""

import json

import pytest

from lakefeed.debezium.connectors import NAME_HEADER, UnknownConnector, connector_of_class
from tests.support.direct import Direct
from tests.support.events import Stream
from tests.support.rig import Record

TOPIC, ROW = "prod.shop.items", {"id": 1, "name": "a"}
DB2 = {"change_lsn": "00000027:0000044c:0002", "commit_lsn": "00000027:0000044c:0005"}


def record(value, headers=(), compact=True):
    text = json.dumps(value, separators=(",", ":") if compact else None)
    return Record(TOPIC, b'{"id":1}', text.encode(), headers=headers)


def envelope(after=ROW, **source):
    source = {"name": "prod", "ts_ms": 1, "db": "shop", "table": "items"} | source
    return {"before": None, "after": after, "source": source, "op": "c", "ts_ms": 2}


REFUSED = {
    "compact": (record(envelope(connector="db2", **DB2)), "Db2"),
    "with spaces": (record(envelope(connector="informix"), compact=False), "Informix"),
    "never heard of": (record(envelope(connector="TiCDC", file="", pos=0)), "ticdc"),
    "with PostgreSQL's fields": (record(envelope(connector="yugabytedb", lsn=5)), "YugabyteDB"),
    "unnamed": (record(envelope(**DB2)), "Db2"),
    "flattened with its name": (record(ROW | {"__connector": "db2"}), "Db2"),
    "flattened with its position": (record(ROW | {"__source_partition_token": "7"}), "Spanner"),
    "position in a header": (record(ROW, [("__vgtid", "[]")]), "Vitess"),
    "name in a header": (record(ROW, [(NAME_HEADER, "db2")]), "Db2"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_is_refused_by_name(tmp_path, form):
    refused, name = REFUSED[form]
    with pytest.raises(UnknownConnector, match=name):
        Direct(tmp_path).ingest([record(envelope(connector="mysql")), refused])


@pytest.mark.parametrize("connector", ["mysql", "mariadb", "postgresql", None])
def test_known_and_untold_connectors_are_read(tmp_path, connector):
    lake = Direct(tmp_path)
    assert not lake.ingest([record(envelope(connector=connector))])
    assert lake.query("SELECT json_record FROM raw.items")[0].to_pylist() == ['{"id":1,"name":"a"}']


def test_the_table_stops_alone_and_reads_nothing(rig):
    other = Stream("other")
    rig.table("items", topics=[TOPIC])
    rig.table("other", topics=[other.topic])
    rig.send([REFUSED["compact"][0], other.insert(id=1, name="b")])
    assert "db2" in rig.run("ingest", "--drain", status=1).err
    state = rig.raw("items").state
    assert (state.offset(TOPIC, 0), state.events, state.dead_letters) == (0, 0, 0)
    assert rig.live("other") == {1: {"id": 1, "name": "b"}}


def test_a_connectors_class_tells_its_name():
    assert connector_of_class("io.debezium.connector.db2.Db2Connector") == "db2"
    assert connector_of_class("io.confluent.connect.s3.S3SinkConnector") is None
