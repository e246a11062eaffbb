"""Which of a connector's settings withhold rows or values of a table."""

import pytest

from lakefeed.config import Table
from lakefeed.connectors.source import is_sent
from lakefeed.kafka.connector_settings import RunningConnector
from lakefeed.kafka.withholding import withholding_settings

DEBEZIUM, KAFKA = "io.debezium.transforms.", "org.apache.kafka.connect.transforms."


def completed(settings, topic="db.shop.orders", **debezium):
    connector = RunningConnector("one", {"topic.prefix": "db"} | settings)
    return withholding_settings([connector], Table(name="orders", topics=[topic], debezium=debezium))


def transform(type, test=None, pattern="", **own):
    predicate = {"predicates.p.type": f"{KAFKA}predicates.{test}", "predicates.p.pattern": pattern}
    own |= {"type": type} | ({"predicate": "p"} if test else {})
    return {"transforms": " t "} | {f"transforms.t.{name}": value for name, value in own.items()} | predicate


@pytest.mark.parametrize(
    ("settings", "filters"),
    [
        (transform(f"{DEBEZIUM}Filter"), True),
        (transform(f"{DEBEZIUM}ContentBasedRouter"), True),
        (transform("io.confluent.connect.transforms.Filter$Value"), True),
        (transform(f"{DEBEZIUM}Filter", **{"topic.regex": r".*\.users"}), False),
        (transform(f"{DEBEZIUM}Filter", **{"topic.regex": r"\p{L}+"}), True),
        (transform(f"{DEBEZIUM}Filter", "TopicNameMatches", ".*users"), False),
        (transform(f"{DEBEZIUM}Filter", "TopicNameMatches", ".*users", negate="true"), True),
        (transform(f"{KAFKA}Filter", "TopicNameMatches", "__debezium-heartbeat.*"), False),
        (transform(f"{KAFKA}Filter", "RecordIsTombstone"), False),
        (transform(f"{KAFKA}Filter", "HasHeaderKey"), True),
        (transform(f"{DEBEZIUM}Filter") | {"transforms": ""}, False),
    ],
)
def test_the_transforms_that_filter_rows(settings, filters):
    assert ("transforms.t.type" in completed(settings)) == filters


@pytest.mark.parametrize(("type", "setting"), [("MaskField$Value", "fields"), ("ReplaceField$Value", "exclude")])
def test_a_column_that_a_transform_hides_is_not_read(type, setting):
    table = Table(name="orders", debezium=completed(transform(KAFKA + type, **{setting: "card, pin"})))
    assert [is_sent(table, "shop.orders", name) for name in ("card", "pin", "total")] == [False, False, True]


def test_no_column_is_withheld_only_if_every_transform_is_known():
    assert completed(transform(f"{DEBEZIUM}ExtractNewRecordState"))["column.exclude.list"] == ""
    assert "column.exclude.list" not in completed(transform("com.example.Scrub"))
    assert completed({}, topic="other.shop.orders") == {}


def test_a_connector_that_renames_its_topics_still_withholds():
    settings = transform(f"{KAFKA}RegexRouter") | {"column.exclude.list": "shop.orders.card"}
    assert completed(settings, topic="orders")["column.exclude.list"] == "shop.orders.card"


def test_only_listed_overrides_count_and_the_config_wins():
    name = "snapshot.select.statement.overrides"
    settings = {name: "shop.orders", f"{name}.shop.orders": "theirs", f"{name}.shop.users": "unused"}
    assert [value for key, value in completed(settings).items() if key.startswith(name)] == ["theirs"]
    assert completed(settings, **{f"{name}.shop.orders": "ours"})[f"{name}.shop.orders"] == "ours"
