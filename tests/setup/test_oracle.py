"""`init` and `check` on Oracle's topics. The settings' names and defaults are from OracleConnectorConfig 3.6.1."""

import pytest

from tests.connectors.oracle.built import records

TOPIC = "erp.SHOP.ITEMS"


@pytest.mark.long
def test_init_finds_tables_whose_names_a_topic_cannot_hold(rig, connect):
    rig.send(records("odd name", schemas=False) + records("truncate", schemas=False))
    connect.add("erp", "oracle")
    options = ["--bootstrap-servers", rig.broker.address, "--connect", connect.url, "--lake", "lake", "--json"]
    assert rig.run("init", *options).json["added"] == {"ITEMS": [TOPIC], "Order__": ["erp.SHOP.Order__"]}
    assert rig.config.table("ITEMS").debezium["lob.enabled"] == "true"
    rig.run("ingest", "--drain")
    rig.run("merge", "--table", "Order__")
    assert rig.merged("Order__", "ID") == {1: {"ID": 1}}


def findings(rig, connect, **settings):
    connect.add("erp", "oracle", **settings)
    rig.configure(connect={"url": connect.url})
    found = rig.run("check", "--json", status=None).json["findings"]
    return {(own["level"], own["code"]) for own in found if own["level"] != "ok"}


def test_check_passes_the_safe_settings(rig, connect):
    rig.send(records("lobs"))
    rig.table("t", topics=["erp.SHOP.DOCS"], debezium={"lob.enabled": "true"})
    assert findings(rig, connect) == set()


@pytest.mark.long
def test_check_names_the_settings_that_lose_data(rig, connect):
    rig.send(records("kinds-defaults") + records("lobs not enabled"))
    rig.table("t", topics=["erp.SHOP.KINDS"], types={"free": "numeric"})
    rig.table("docs", topics=["erp.SHOP.DOCS"])
    settings = {
        "skipped.operations": "t",
        "lob.enabled": "false",
        "interval.handling.mode": "numeric",
        "log.mining.strategy": "online_catalog",
        "event.converting.failure.handling.mode": "warn",
        "log.mining.transaction.retention.ms": "3600000",
    }
    assert findings(rig, connect, **settings) >= {
        *(("loss", code) for code in ("truncate", "interval", "milliseconds", "lob", "skipped-changes")),
        *(("warning", code) for code in ("mining-strategy", "null-for-failure", "numeric-as-text")),
        ("failed", "column-name"),
    }


def test_a_source_is_refused_with_the_reason(rig):
    rig.table("t", source="oracle://reader:pass-word@127.0.0.1/PDB1/SHOP.ITEMS")
    error = rig.run("status", status=2).err
    assert "no reader" in error and "export" in error and "pass-word" not in error
