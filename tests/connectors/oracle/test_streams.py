"""Oracle's streams give the table's rows, or stop it. scripts.py has what happened in the database.

Sources in Debezium 3.6.1: LogMinerDmlParser.parseUpdate and JdbcValueConverters.convertValue for columns that were not
logged, ParserUtils.getColumnUnavailableValue for LOBs, and OracleSchemaChangeEventEmitter for statements.
"""

from decimal import Decimal

import pytest

from tests.connectors.oracle.built import records

TOPIC = "erp.SHOP.ITEMS"
PEN = {"ID": 1, "NAME": "pen", "QTY": 5, "NOTE": None}
INK = {"ID": 2, "NAME": "ink", "QTY": 0, "NOTE": "blue"}
NIB = PEN | {"ID": 3, "NAME": "nib"}
long = pytest.mark.long


def later(*values):
    return pytest.param(*values, marks=long)


def merged(rig):
    rig.sync()
    return list(dict(sorted(rig.merged("t", "ID").items())).values())


def stop(rig):
    rig.run("ingest", "--drain")
    return rig.run("merge", status=1).err


ADDED = {"PRICE": Decimal("1.50"), "CODE": "a  ", "MADE": None, "NOTE": None}
ROWS = {
    "logged": [PEN | {"ID": 0, "QTY": 6}, {"ID": 1, "NAME": None, "QTY": 0, "NOTE": "x"}, INK | {"NOTE": None}],
    "altered": [
        {"ID": 1, "TITLE": "pen", "QTY": 5} | ADDED,
        {"ID": 2, "TITLE": "ink", "QTY": 0} | ADDED,
        {"ID": 3, "TITLE": "nib", "QTY": 123456789012, "PRICE": 9, "CODE": "b  ", "MADE": None, "NOTE": "n"},
    ],
    "keys shifted": [PEN | {"ID": 2}, INK | {"ID": 3}],
    "truncate": [NIB],
    "made again": [NIB],
    "partition added": [PEN, INK],
    "set unused": [{name: row[name] for name in ("ID", "NAME", "QTY")} for row in (PEN, INK, NIB)],
    "virtual": [{"ID": 1}],
}


@pytest.mark.parametrize("schemas", [True, later(False)])
@pytest.mark.parametrize("script", ["altered", *(later(script) for script in ROWS if script != "altered")])
def test_the_rows_are_those_of_the_database(rig, script, schemas):
    rig.send(records(script, schemas=schemas))
    rig.table("t", topics=[TOPIC])
    assert merged(rig) == ROWS[script]


@pytest.mark.parametrize("settings", [{"live": True}, later({"mode": "history"}), later({"mask": {"drop": ["note"]}})])
def test_blanks_that_were_logged_are_taken_as_they_come(rig, settings):
    rig.table("t", topics=[TOPIC], **settings)
    sent = records("logged")
    for part in (sent[:4], sent[4:]):
        rig.send(part)
        found = merged(rig)
    expected = [{name: own for name, own in row.items() if name in found[0]} for row in ROWS["logged"]]
    assert found == expected and len(found[0]) == (3 if "mask" in settings else 4)
    if "live" in settings:
        assert sorted(rig.delta("live", "t")["QTY"].to_pylist()) == [0, 0, 6]
    if "mode" in settings:
        versions = rig.delta("history", "t")
        assert sorted(versions["QTY"].to_pylist()) == [0, 0, 0, 0, 5, 5, 5, 6]
        assert versions["_unknown"].null_count == len(versions)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("key logged", "SUPPLEMENTAL LOG DATA (ALL)"),
        later("key logged, made-up zero", "column 'QTY'"),
        later("key logged, flattened", "column 'NAME'"),
        later("key not logged", "column 'ID'"),
        later("computed default", "backfill: {MADE: VALUE}"),
        ("partition dropped", "DROP PARTITION"),
        later("partition truncated", "TRUNCATE PARTITION"),
        later("exchanged", "EXCHANGE PARTITION"),
        later("swapped", "RENAME TABLE SHOP.COPY"),
    ],
)
def test_rows_in_doubt_stop_the_table(rig, script, words):
    rig.send(records(script))
    rig.table("t", topics=[TOPIC])
    error = stop(rig)
    assert words in error and "snapshot" in error


@long
@pytest.mark.parametrize("script", ["key logged", "partition dropped"])
def test_an_export_ends_the_stop(rig, script):
    rig.send(records(script))
    rig.table("t", topics=[TOPIC])
    assert "--from" in stop(rig)
    (rig.folder / "t.csv").write_text("ID,NAME,QTY,NOTE\n1,pen,6,\n")
    rig.run("snapshot", "t", "--from", rig.folder / "t.csv", "--null", "", "--taken-at", "2025-07-01T00:00:00Z")
    assert merged(rig) == [PEN | {"QTY": 6}]


@pytest.mark.parametrize(
    ("script", "schemas", "settings"),
    [("lobs", True, {}), later("lobs", False, {}), later("lobs as hex", True, {"binary.handling.mode": "hex"})],
)
def test_an_unchanged_lob_keeps_its_value(rig, script, schemas, settings):
    rig.send(records(script, schemas=schemas))
    rig.table("t", topics=["erp.SHOP.DOCS"], debezium=settings)
    assert merged(rig) == [
        {"ID": 1, "TITLE": "b", "BODY": "longer", "SCAN": b"\0\xff", "META": "<a/>"},
        {"ID": 2, "TITLE": "c", "BODY": "long", "SCAN": None, "META": "<a/>"},
    ]


@long
def test_updates_are_not_marked_if_the_config_vouches_for_the_log(rig):
    rig.send(records("logged"))
    rig.table("t", topics=[TOPIC], debezium={"supplemental.logging": "all"})
    assert merged(rig) == ROWS["logged"]
    assert not rig.raw("t").state.partial


@long
def test_a_truncate_empties_a_table_without_a_key(rig):
    rig.send(records("truncate"))
    rig.table("t", topics=[TOPIC], mode="append")
    assert merged(rig) == [NIB]


@long
def test_a_hashed_column_is_compared_by_its_hashes(rig):
    rig.send(records("key logged, made-up zero"))
    rig.table("t", topics=[TOPIC], mask={"hash": [{"column": "qty", "algorithm": "hmac", "secret": "k" * 32}]})
    assert "column 'QTY'" in stop(rig)


@long
def test_an_empty_lob_counts_only_if_the_connector_is_known_to_send_lobs(rig):
    rig.send(records("lobs not enabled"))
    rig.table("t", topics=["erp.SHOP.DOCS"])
    assert "Without lob.enabled=true, the" in stop(rig)
    rig.table("t", debezium={"lob.enabled": "false"})
    assert "lob.enabled=false" in stop(rig)
    rig.table("t", debezium={"lob.enabled": "true"})
    assert merged(rig) == [{"ID": 1, "TITLE": "b", "BODY": None, "SCAN": None, "META": None}]


@long
def test_a_lob_that_a_key_update_lost_stops_the_table(rig):
    rig.send(records("lobs and a new key"))
    rig.table("t", topics=["erp.SHOP.DOCS"])
    assert "Without a `source`" in stop(rig)


@long
def test_the_default_of_a_masked_column_is_not_stored(rig):
    rig.send(records("note added"))
    rig.table("t", topics=[TOPIC], mask={"drop": ["note"]})
    assert merged(rig) == [{name: row[name] for name in ("ID", "NAME", "QTY")} for row in (PEN, INK)]
    assert not [path for path in (rig.folder / "lake").rglob("*.json") if b"secret" in path.read_bytes()]
