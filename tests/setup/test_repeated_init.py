"""What a second `init` keeps of the first, and what `check` says of the topics that it has not added yet."""

import pytest

from lakefeed.kafka.unread_topics import unread_topics
from tests.setup.test_init import init, one_row
from tests.support.events import Stream

SOURCE = "mysql://reader:${PASSWORD:-p/w}@127.0.0.1:1"


def added(rig, *options):
    return set(rig.run("init", "--json", *options).json["added"])


def unread(rig):
    return unread_topics(rig.config, rig.topics)


def test_the_first_choices_are_kept_and_later_ones_add_to_them(rig):
    rig.send(one_row("orders") + one_row("pii") + one_row("staff", connector="db2"))
    init(rig, "--topics", r"db\.shop", "--exclude", ".*pii", "--no-shards", "--source", SOURCE)
    rig.path.write_text(rig.path.read_text().replace("  shards:", "  # one for each topic\n  shards:"))
    rig.send(one_row("t_1") + one_row("t_2") + one_row("pii_2") + one_row("other", database="crm") + one_row("tmp"))
    assert unread(rig) == {"db": ["db.shop.t_1", "db.shop.t_2", "db.shop.tmp"]}
    assert added(rig, "--exclude", ".*tmp") == {"t_1", "t_2"}
    table = rig.config.tables["t_2"]
    assert table.heal and table.source == ["mysql://reader:p%2Fw@127.0.0.1:1/shop/t_2"]
    assert "p%2Fw" not in rig.path.read_text() and "# one for each topic" in rig.path.read_text()
    assert added(rig) == set() and unread(rig) == {}

    assert added(rig, "--topics", "db2") == {"staff"}
    assert not rig.config.tables["staff"].source
    rig.send(one_row("desks", connector="db2") + one_row("items"))
    assert added(rig) == {"desks", "items"}


@pytest.mark.parametrize("routed", [False, True])
def test_a_config_with_no_init_section_gains_no_other_connector_unasked(rig, routed):
    def send(table, connector):
        rig.send(one_row(table, connector=connector, topic=f"{'cdc' if routed else connector}.shop.{table}"))

    send("orders", "db")
    rig.table("orders", topics=[*rig.topics], source=f"{SOURCE}/shop/orders")
    send("items", "db")
    send("salaries", "hr")
    result = rig.run("init", "--json").json
    assert set(result["added"]) == {"items"} and "--topics" in "".join(result["skipped"].values())
    assert rig.config.tables["items"].source and not rig.config.tables["items"].heal
    assert added(rig, "--source", SOURCE) == set()


def test_asking_for_another_connector_leaves_the_first_one_whole(rig):
    rig.send(one_row("orders"))
    init(rig)
    rig.send(one_row("staff", connector="hr") + one_row("pay", connector="hr"))
    assert added(rig, "--topics", r"hr\.shop\.staff") == {"staff"}
    rig.send(one_row("items"))
    assert added(rig) == {"items"}


def test_check_names_only_the_topics_that_nobody_left_out(rig):
    rig.send(one_row("users") + one_row("users", database="crm") + one_row("log_1") + one_row("log_2"))
    init(rig)
    rig.path.write_text(rig.path.read_text().replace("  crm_users:", "  # crm_users:").replace("  log:", "  # log:"))
    shadows = ["_users_gho", "_users_ghc", "_users_20260301120000_del", "_users_new", "__users_old"]
    rig.send(record for name in [*shadows, "brand_new"] for record in one_row(name))
    rig.send(one_row("pay", connector="hr"))
    [finding] = [found for found in rig.run("check", "--json").json["findings"] if found["code"] == "unread-topic"]
    assert (finding["subject"], finding["cause"]) == ("connector db", "No table reads db.shop.brand_new.")
    assert added(rig) == {"brand_new"} and unread(rig) == {}


def test_a_table_without_a_key_appends_unless_its_rows_change(rig):
    changes = {"logs": Stream.insert, "carts": Stream.update, "locks": Stream.delete}
    rig.send(change(Stream(name), id=1)._replace(key=None) for name, change in changes.items())
    result = init(rig, "--json").json
    assert (result["append_only"], result["keyless"]) == (["logs"], ["carts", "locks"])
    assert {name: table.mode for name, table in rig.config.tables.items()} == {"logs": "append"}
    assert unread(rig) == {} and rig.run("check", "--json").json["ok"]
    rig.send(Stream(name).insert(id=1)._replace(key=None) for name in ("audit_1", "audit_2"))
    assert added(rig) == {"audit"} and rig.config.tables["audit"].mode == "append"
    rig.send([Stream("logs").delete(id=1)._replace(key=None)])
    assert "takes only inserts" in rig.run("check", "--table", "logs", status=1).out


def test_a_table_that_has_been_given_a_key_goes_by_its_messages(rig):
    logs = Stream("logs")
    rig.send([logs.insert(id=1)._replace(key=None), logs.insert(id=2), logs.update(id=2)])
    assert set(init(rig, "--json").json["added"]) == {"logs"}
    assert (rig.config.tables["logs"].mode, rig.config.tables["logs"].primary_key) == ("upsert", [])
