"""What the engines and the catalog do before any of them is started."""

import pytest

from lakefeed.catalogs.hive.entries import hive_name
from lakefeed.table.duckdb_session import open_duckdb


def test_the_printed_duckdb_script_gives_the_next_version_and_publishes_nothing(rig, items):
    rig.send([items.insert(id=1, name="a"), items.insert(id=2, name="b")])
    rig.sync()
    rig.send([items.delete(id=1), items.update(id=2, name="c")])
    rig.run("ingest", "--drain")
    script = rig.run("merge", "--print-sql").out
    with open_duckdb(rig.config, rig.store) as connection:
        assert [row[:2] for row in connection.sql(script).fetchall()] == [(2, "c")]
    assert rig.merged("items").keys() == {1, 2}


def test_a_metastore_that_is_no_thrift_address_is_a_config_error(rig, items):
    rig.configure(metastore="localhost:9083")
    assert "thrift://host:9083" in rig.run("merge", status=2).err


def test_spark_without_java_names_the_fix(rig, items):
    rig.send([items.insert(id=1, name="a")])
    rig.run("ingest", "--drain")
    process = rig.start("merge", "--engine", "spark", env={"PATH": "", "JAVA_HOME": ""})
    assert process.wait() == 2
    assert "The Spark engine needs" in process.log.read_text()


@pytest.mark.parametrize(("name", "held"), [("Shop.order-lines", "shop_order_lines"), ("注文", "u6ce8u6587")])
def test_table_names_become_names_that_hive_holds(name, held):
    assert hive_name(name) == held
