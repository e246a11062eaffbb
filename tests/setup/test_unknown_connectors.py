"""`init` and `check` refuse a connector that lakefeed does not know, by name."""

from tests.support.events import Stream
from tests.support.rig import Record

DB2 = "io.debezium.connector.db2.Db2Connector"


def send(rig):
    rig.send(Stream("orders").snapshot([{"id": 1, "name": "a"}]))
    [record] = Stream("parts", connector="erp").snapshot([{"id": 1, "name": "a"}])
    rig.send([record._replace(value=record.value.replace(b'"mysql"', b'"informix"'))])
    rig.send(
        [Record("crm.sales.dbo.leads", b'{"id":1}', b'{"id":1,"name":"a"}')]
    )  # flattened, so it names no connector


def test_init_leaves_its_topics_out(rig, connect):
    send(rig)
    connect.add("crm", **{"connector.class": DB2})
    options = ["--bootstrap-servers", rig.broker.address, "--connect", connect.url, "--topics", ".", "--json"]
    result = rig.run("init", *options).json
    assert list(result["added"]) == ["orders"]
    assert "informix" in result["skipped"]["erp.shop.parts"] and "db2" in result["skipped"]["crm.sales.dbo.leads"]


def test_check_fails_its_tables(rig, connect):
    send(rig)
    connect.add("crm", **{"connector.class": DB2})
    rig.configure(connect={"url": connect.url})
    for name, topic in {
        "parts": "erp.shop.parts",
        "leads": "crm.sales.dbo.leads",
        "empty": "crm.sales.dbo.new",
    }.items():
        rig.table(name, topics=[topic])
    failed = {f["subject"]: f for f in rig.run("check", "--json", status=1).json["findings"] if f["level"] != "ok"}
    assert {finding["code"] for finding in failed.values()} == {"unknown-connector"}
    assert "Informix" in failed["parts"]["cause"]
    assert all("Db2" in failed[name]["cause"] for name in ("leads", "empty"))
