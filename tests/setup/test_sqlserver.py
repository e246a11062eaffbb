"""`init` and `check` on the topics of SQL Server's connector."""

import pytest

from tests.connectors.sqlserver.built import TOPIC, of_table, records


def test_init_and_check(rig, connect):
    connect.add("prod", "sqlserver", **{"snapshot.isolation.mode": "read_uncommitted"})
    rig.send(records("types-isostring", "plain"))
    rig.send(
        record._replace(topic=f"prod.s{n}.dbo.orders") for n in (1, 2) for record in of_table("shift", "flattened")
    )
    added = rig.run("init", "--bootstrap-servers", rig.broker.address, "--connect", connect.url, "--json").json["added"]
    assert added == {"items": [TOPIC], "orders": ["prod.s1.dbo.orders", "prod.s2.dbo.orders"]}
    findings = rig.run("check", "--json", status=1).json["findings"]
    codes = {finding["code"] for finding in findings if finding["subject"] == "items"}
    assert codes == {"dirty-snapshot", "nanoseconds", "generated", "missing-column"}


@pytest.mark.long
def test_check_warns_of_the_years_that_nanoseconds_lose(rig):
    rig.table("items", topics=[TOPIC])
    rig.send(records("fine-defaults"))
    [finding] = (own for own in rig.run("check", "--json").json["findings"] if own["code"] == "far-year")
    assert "at7" in finding["cause"] and "isostring" in finding["fix"]
