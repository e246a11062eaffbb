"""The contract of `Connector`, for each one in the registry and for a made-up one.

tests/real/connectors/test_sources.py has the contract of their `Source` readers.
"""

import dataclasses
import json
import subprocess
import sys
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pytest

from lakefeed.config import Table, parse_config
from lakefeed.connectors import (
    Connector,
    connector_for,
    connector_named,
    connector_of_url,
    open_sources,
    parse_address,
    source_schemes,
)
from lakefeed.connectors.address import UrlForm
from lakefeed.connectors.base import SourceAccess
from lakefeed.connectors.ddl.tables import DdlScript
from lakefeed.connectors.facts import TableFacts
from lakefeed.connectors.registry import CONNECTORS, UNIDENTIFIED
from lakefeed.errors import TableStopped, UsageError, redact
from lakefeed.model.types import Column, Type
from tests.connectors.oracle import built as oracle
from tests.connectors.sqlserver import built as sqlserver
from tests.support.events import Stream
from tests.support.made_up_connector import ABACUS, TOPIC, change

ALL = [*CONNECTORS, ABACUS]
TRAITS = [field.name for field in dataclasses.fields(Connector) if field.type in (bool, bool | None)]


class Example(NamedTuple):
    """A new connector adds one of these to `EXAMPLES`."""

    positions: list[dict]  # members of `source`, in the order of the log
    text_type: str
    add_note: bytes | None = None  # the schema change ALTER TABLE shop.items ADD note <text> DEFAULT 'secret'
    spelling: Callable[[str], str] = str  # of a name without quotes
    int_kind: str = "int32"


EXAMPLES = {
    "mysql": Example(
        positions=[{"file": "b.000009", "pos": 4}, {"file": "b.000009", "pos": 90}, {"file": "b.000010", "pos": 4}],
        text_type="varchar(9)",
        add_note=Stream()
        .schema_change(
            "ALTER TABLE items ADD note varchar(9) DEFAULT 'secret'",
            {"id": "INT", "note": {"typeName": "VARCHAR", "length": 9, "defaultValueExpression": "secret"}},
        )
        .value,
    ),
    "postgres": Example([{"lsn": 9}, {"lsn": 10}, {"lsn": 8, "sequence": '["20","8"]'}], "text"),
    "sqlserver": Example(
        positions=[
            {"commit_lsn": f"{lsn}:0001"} for lsn in ("00000027:00000009", "00000027:0000000a", "00000028:00000001")
        ],
        text_type="nvarchar(9)",
        add_note=sqlserver.added_note(),
    ),
    "oracle": Example(
        positions=[
            {"scn": "9", "snapshot": "true"},
            {"scn": "8", "commit_scn": "10"},
            {"scn": "7", "commit_scn": "11"},
        ],
        text_type="varchar2(9)",
        add_note=oracle.records("note added", schemas=False)[-1].value,
        spelling=str.upper,
        int_kind="decimal",
    ),
    "mongodb": Example([{"ts_ms": ms, "ord": ord} for ms, ord in ((9000, 9), (9000, 10), (10_000, 1))], "string"),
    "abacus": Example([{"bead": "9"}, {"bead": "a"}, {"bead": "10"}], "label"),
}


def each(connectors):
    return pytest.mark.parametrize("connector", connectors, ids=lambda connector: connector.dialect)


@pytest.fixture(autouse=True)
def registered():
    """The one line of wiring."""
    CONNECTORS.append(ABACUS)
    yield
    CONNECTORS.remove(ABACUS)


@each(ALL)
def test_it_is_found_by_each_of_its_names(connector):
    assert connector.dialect and connector.ddl.name == connector.dialect
    assert connector_for(connector.dialect) is connector
    assert {connector_named(name) for name in connector.source_block.connector_names} == {connector}
    for scheme in connector.access.url.schemes if connector.access else ():
        assert connector_of_url(f"{scheme}://host/a/b") is connector


def test_what_names_no_connector_is_unidentified():
    found = {connector_for(None), connector_for("cassandra"), connector_named(None), connector_of_url("cassandra://h")}
    assert found == {UNIDENTIFIED}
    assert UNIDENTIFIED.announces_schema_changes and UNIDENTIFIED.omits_unchanged_values


@each(ALL)
def test_it_states_every_trait(connector):
    assert "has_schemas" in TRAITS
    assert [name for name in TRAITS if not isinstance(getattr(connector, name), bool)] == []
    assert connector.announces_schema_changes or not connector.truncates_by_schema_change
    assert connector.access or not connector.has_column_catalog
    if connector.access:
        assert connector.has_schemas == bool(connector.access.url.default_schema)


def positions(connector, sources):
    blocks = msgspec.convert(sources, list[connector.source_block])
    return connector.source_block.positions(blocks).position.to_pylist()


@each(ALL)
def test_positions_grow_along_the_log(connector):
    found = positions(connector, EXAMPLES[connector.dialect].positions)
    assert found == sorted(set(found))


@each(ALL)
def test_a_missing_or_odd_position_is_null(connector):
    odd = dict.fromkeys(connector.source_block.own_members(), "no number")
    assert positions(connector, [{}, odd]) == [None, None]


@each(ALL)
def test_each_type_name_gives_a_column_that_arrow_can_hold(connector):
    names = [name for types in connector.ddl.type_names.values() for name in types.replace(", ", "=").split("=")]
    assert len(names) == len(set(names)) > 0
    for name in names:
        column = connector.ddl.column("c", name.upper())
        assert column.declared and isinstance(column.type.arrow(), pa.DataType), name
    with pytest.raises(TableStopped, match=r"'c'.*hyperloglog"):
        connector.ddl.column("c", "hyperloglog")


@each(ALL)
def test_standard_ddl_is_read(connector):
    example = EXAMPLES[connector.dialect]
    spelled = example.spelling
    sql = f"CREATE TABLE t (id int, -- a key\n note {example.text_type} NOT NULL DEFAULT 'it''s', PRIMARY KEY (id));"
    definition = (
        DdlScript(sql + "ALTER TABLE t ADD n int DEFAULT f();", connector.ddl).tables[spelled("t"),].definition()
    )
    assert definition.key == (spelled("id"),)
    assert [(c.name, c.type.kind, c.nullable, c.default, c.computed_default) for c in definition.columns] == [
        (spelled("id"), example.int_kind, False, None, False),
        (spelled("note"), "text", False, '"it\'s"', False),
        (spelled("n"), example.int_kind, True, None, True),
    ]


@each(ALL)
def test_a_default_given_as_text_stays_that_text(connector):
    text = "a'b\\n\"c;"
    column = connector.ddl.column("c", EXAMPLES[connector.dialect].text_type, default_text=text)
    assert json.loads(column.default) == text


@each(ALL)
def test_plain_text_of_an_export_is_kept(connector):
    cells = pa.array([b"a, b", None])
    assert connector.as_streamed(cells, Column("c", Type("text"), declared="text")) == cells


@each(ALL)
def test_a_table_of_which_nothing_is_known_has_no_findings(connector):
    facts = TableFacts(Table(name="t"), samples=[], connectors=[], dialect=connector.dialect)
    assert list(connector.checks.table_findings(facts)) == []


@each([connector for connector in ALL if connector.schema_changes])
def test_a_schema_change_is_read_and_masked(connector):
    reader = connector.schema_changes
    [added] = reader.read(EXAMPLES[connector.dialect].add_note)
    spelled = EXAMPLES[connector.dialect].spelling
    name = spelled("shop.dbo.items" if connector.names_database_and_schema else "shop.items")
    assert (reader.dialect, added.table, added.action) == (connector.dialect, name, "alter")
    assert reader.columns(added)[spelled("note")].default == '"secret"'
    assert (reader.renamed_columns(added), reader.dropped_columns(added)) == ({}, set())
    assert reader.unlogged_change(added) is None
    table = Table(name="items", topics=["db.shop.items"], mask={"drop": ["note"]})
    assert b"secret" not in msgspec.json.encode(reader.masked(added, "db", [table]))

    broken = msgspec.structs.replace(added, statement="ALTER TABLE ( '")
    assert (reader.renamed_columns(broken), reader.unlogged_change(broken)) == ({}, None)
    with pytest.raises((KeyError, TypeError, AttributeError, ValueError)):
        reader.read(b'{"id": 1}')


@each([connector for connector in ALL if connector.access])
def test_a_url_names_a_table_and_opens_no_connection(connector):
    form = connector.access.url
    base = form.base_example.replace("password", "p%40ss-word").replace("host", "127.0.0.1")
    url = form.table_url(base + "?query_timeout=5", "sales", "orders")
    address = parse_address(url)
    assert (address.name, address.port, address.query_timeout) == ("sales.orders", form.default_port, 5)
    assert address.password == "p@ss-word" and "ss-word" not in repr(address) + redact("p@ss-word")
    [source] = open_sources(Table(name="t", source=[url]))
    assert (source.dialect, source.name) == (connector.dialect, "sales.orders")
    with pytest.raises(UsageError, match=f"{form.schemes[0]}://user"):
        parse_address(base)


def test_the_registry_imports_no_driver():
    drivers = {connector.access.driver for connector in CONNECTORS if connector.access}
    code = f"import sys, lakefeed.connectors; sys.exit(sorted({drivers!r} & sys.modules.keys()) or 0)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_config_takes_the_urls_of_a_new_connector(tmp_path):
    def load():
        document = {"lake": "lake", "tables": {"t": {"source": "abacus://127.0.0.1/shop/t"}}}
        return parse_config(document, tmp_path / "lakefeed.yaml", source_schemes())

    with pytest.raises(UsageError, match=r"tables.t.source: start it with mysql://"):
        load()
    access = SourceAccess(
        url=UrlForm(schemes=("abacus",), default_port=1), driver="no_abacus", extra="abacus", open=None
    )
    CONNECTORS.append(dataclasses.replace(ABACUS, access=access))
    try:
        with pytest.raises(UsageError, match=r"pip install 'lakefeed\[abacus\]'"):
            open_sources(load().table("t"))
    finally:
        CONNECTORS.pop()


def test_a_new_connector_carries_a_table_from_kafka_to_merged_rows(rig):
    def sale(id, item):
        return {"id": id, "item": item, "sold": 20_000, "price": "BNI="}

    changes = [
        ("c", sale(1, "pen"), 9),
        ("c", sale(2, "ink"), 10),
        ("u", sale(1, "nib"), 16),
        ("d", sale(2, "ink"), 17),
    ]
    rig.send([change(*event) for event in changes])
    # After a restart it sends two of them again. Only its own positions show that they are not new.
    rig.send([change(*event, sent_after_ms=60_000) for event in changes[:2]])
    (rig.folder / "sales.sql").write_text(
        "CREATE TABLE sales (id tally PRIMARY KEY, item label, sold day, price cash(6,2))"
    )

    added = rig.run("init", "--bootstrap-servers", rig.broker.address, "--ddl", "sales.sql", "--json").json["added"]
    assert added == {"sales": [TOPIC]}
    rig.table("sales", topics=[TOPIC], ddl="sales.sql")
    assert {finding["code"] for finding in rig.run("check", "--json").json["findings"]} >= {"table"}
    rig.sync()

    assert rig.merged("sales") == {1: {"id": 1, "item": "nib", "sold": date(2024, 10, 4), "price": Decimal("12.34")}}
    assert [shard.dialect for shard in rig.raw("sales").state.shards.values()] == ["abacus"]
