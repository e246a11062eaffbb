"""Each type of Oracle's, under each mode of the connector, becomes the value that was written in scripts.py.

The records are from OracleValueConverters, LogMinerDmlParser and OracleDdlParser of Debezium 3.6.1. See build.py.
"""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from lakefeed.connectors.ddl.tables import DdlScript
from lakefeed.connectors.ddl_files import read_ddl
from lakefeed.connectors.oracle.ddl import ORACLE_DDL
from tests.connectors.oracle.built import records
from tests.connectors.oracle.scripts import KINDS_DDL, MODES

TOPIC = "erp.SHOP.KINDS"
MOMENT = datetime(2024, 1, 2, 3, 4, 5, 678901)
VALUES = {
    "ID": ("1", "100"),
    "FLAG": (1, -9),
    "SMALL": (9999, -9999),
    "QTY": (999_999_999, 0),
    "BIG": (10**18 - 1, -5),
    "WHOLE": (10**38 - 1, -7),
    "PRICE": (Decimal("12345678.90"), Decimal("-0.05")),
    "TINY": (Decimal("0.00099"), 0),
    "HUNDREDS": (9_999_900, -100),
    "MILLIONS": (12345678901234567890000000, -1_000_000),
    "FREE": ("1234567890" * 4, f"-0.{'0' * 29}15"),
    "RATIO": ("0.125", "1" + "0" * 40),
    "SINGLE": (1.100000023841858, -2.5),
    "WIDE": (0.1, 1.7976931348623157e308),
    "DAY": (datetime(2024, 2, 29, 13, 14, 15), datetime(9999, 12, 31, 23, 59, 59)),
    "OLD": (datetime(1, 1, 1), datetime(1500, 3, 1, 0, 0, 1)),
    "AT0": (MOMENT.replace(microsecond=0), datetime(1969, 12, 31, 23, 59, 59)),
    "AT3": (MOMENT.replace(microsecond=678000), datetime(1969, 12, 31, 23, 59, 59, 999000)),
    "AT6": (MOMENT, datetime.max),
    "AT9": (MOMENT, datetime(1900, 1, 1)),
    "ZONED": (MOMENT.replace(hour=11, tzinfo=UTC), datetime(2024, 5, 31, 18, 15, tzinfo=UTC)),
    "LOCAL_AT": (MOMENT.replace(tzinfo=UTC), None),
    "TERM": ("P1Y2M0DT0H0M0S", "P-3Y-6M0DT0H0M0S"),
    "WAIT": ("P0Y0M1DT2H3M4.56S", "P0Y0M0DT0H0M-1.5S"),
    "CODE": ("ab   ", "     "),
    "Mixed Case": ("o'clock", None),
    "NAME$#": ("é中", None),
    "BYTES": (b"\0\xfb\xff", None),
    "PLACE": ("AAAR3sAAEAAAACXAAA", None),
}
FIRST, SECOND = ({name: own[at] for name, own in VALUES.items()} for at in (0, 1))
NARROW = {"BIG": 12, "WHOLE": 3, "MILLIONS": 5_000_000, "FREE": "1.5"}
QUICK = [("precise", "topic"), ("string", "schemas")]


def rows(rig, key="ID"):
    """With the times that have no zone as such."""
    rig.sync()
    found = rig.merged("t", key)
    zoned = ("ZONED", "LOCAL_AT")
    return {
        id: {
            name: own.replace(tzinfo=None) if isinstance(own, datetime) and name not in zoned else own
            for name, own in row.items()
        }
        for id, row in found.items()
    }


@pytest.mark.parametrize(
    ("mode", "typed_by"),
    [
        pytest.param(mode, typed_by, marks=() if (mode, typed_by) in QUICK else pytest.mark.long)
        for mode in MODES
        if mode != "defaults"
        for typed_by in ("schemas", "topic", "ddl")
    ],
)
def test_every_type_keeps_its_value(rig, mode, typed_by):
    rig.send(records(f"kinds-{mode}", schemas=typed_by == "schemas", schema_topic=typed_by != "ddl"))
    (rig.folder / "kinds.sql").write_text(KINDS_DDL)
    settings = {name: value for name, value in MODES[mode].items() if name.endswith(".mode") and "flat" not in name}
    rig.table("t", topics=[TOPIC], debezium=settings, **({"ddl": "kinds.sql"} if typed_by == "ddl" else {}))
    assert rows(rig) == {"1": FIRST | (NARROW if mode == "double" else {}), "100": SECOND}


@pytest.mark.long
def test_schemas_alone_give_the_types(rig):
    rig.send(records("kinds-precise", schema_topic=False))
    rig.table("t", topics=[TOPIC], types={"ID": "bigint"})
    assert rows(rig) == {1: FIRST | {"ID": 1}, 100: SECOND | {"ID": 100}}


@pytest.mark.long
def test_an_export_meets_the_stream_under_equal_keys(rig):
    (rig.folder / "kinds.sql").write_text(
        "CREATE TABLE kinds (id NUMBER PRIMARY KEY, free NUMBER, day DATE, zoned TIMESTAMP WITH TIME ZONE, "
        "term INTERVAL YEAR TO MONTH, wait INTERVAL DAY TO SECOND, code CHAR(5), bytes RAW(16))"
    )
    (rig.folder / "kinds.csv").write_text(
        '"ID","FREE","DAY","ZONED","TERM","WAIT","CODE","BYTES"\n'
        '100.00,.50,2024-02-29 13:14:15,2024-01-02 03:04:05.678901000 -08:00,-03-06,+01 02:03:04.560000,"",00FBFF\n'
    )
    rig.table("t", topics=[TOPIC], ddl="kinds.sql", snapshot="required")
    rig.create_topic(TOPIC)
    rig.run(
        "snapshot", "t", "--from", rig.folder / "kinds.csv", "--binary", "hex", "--taken-at", "2025-01-01T00:00:00Z"
    )
    same = {name: FIRST[name] for name in ("DAY", "ZONED", "WAIT", "BYTES")}
    assert rows(rig) == {"100": same | {"ID": "100", "FREE": "0.5", "TERM": SECOND["TERM"], "CODE": None}}


@pytest.mark.long
def test_what_a_column_cannot_hold_stops_the_table_until_the_config_says_what_to_do(rig):
    rig.send(records("extremes"))
    rig.table("t", topics=["erp.SHOP.ITEMS"], mask={"drop": ["day"]}, types={"WHOLE": "numeric"})
    rig.run("ingest", "--drain")
    assert "truncate_nanoseconds" in rig.run("merge", status=1).err
    rig.table("t", truncate_nanoseconds=True, types={})
    assert "types: {WHOLE: TYPE}" in rig.run("merge", status=1).err
    rig.table("t", types={"WHOLE": "numeric"})
    assert rows(rig)[1] == {"ID": 1, "WHOLE": "1234567890" * 4, "FINE": MOMENT.replace(microsecond=123456)}


def definition(sql):
    [table] = DdlScript(sql, ORACLE_DDL).tables.values()
    return table.definition()


@pytest.mark.parametrize(
    ("declaration", "type", "default"),
    [
        ("INTEGER DEFAULT ON NULL (7) NOT NULL", "decimal(38,0)", "7"),
        ("NUMBER(*) DEFAULT -1.5", "numeric", "-1.5"),
        ("NUMBER(3) INVISIBLE DEFAULT 1.5", "int16", "computed"),
        ("NUMBER(38,-2)", "numeric", None),
        ("DECIMAL(5, 2) ENCRYPT USING 'AES192' NO SALT DEFAULT 1", "decimal(5,2)", "1.00"),
        ("NUMBER GENERATED BY DEFAULT ON NULL AS IDENTITY MINVALUE 1 NOCYCLE NOT NULL ENABLE", "numeric", "computed"),
        ('NUMBER DEFAULT "SHOP"."SEQ"."NEXTVAL"', "numeric", "computed"),
        ("FLOAT(10)", "numeric", None),
        ("DOUBLE PRECISION", "numeric", None),
        ("CHAR(3 BYTE) DEFAULT 'a'", "text", "a  "),
        ("NVARCHAR2(9) DEFAULT N'é'", "text", "é"),
        ("VARCHAR2(9) COLLATE \"USING_NLS_COMP\" DEFAULT q'[it's]'", "text", "it's"),
        ("VARCHAR2(9) DEFAULT ''", "text", None),
        ("VARCHAR2(9) DEFAULT 1.50", "text", "computed"),
        ("VARCHAR2(9) DEFAULT 'a' || 'b'", "text", "computed"),
        ("RAW(2) DEFAULT 'AB01'", "binary", "ab01"),
        ("RAW(16) DEFAULT SYS_GUID()", "binary", "computed"),
        ("DATE DEFAULT DATE '2020-01-02'", "datetime", "2020-01-02 00:00:00"),
        ("DATE DEFAULT '2020-01-02'", "datetime", "computed"),
        ("INTERVAL YEAR TO MONTH DEFAULT '1-2'", "text", "computed"),
        ('"SYS"."XMLTYPE"', "text", None),
        ("BOOLEAN DEFAULT TRUE", "boolean", True),
    ],
)
def test_a_declaration_gives_its_type_and_default(declaration, type, default):
    [column] = definition(f"CREATE TABLE t (c# {declaration})").columns
    found = "computed" if column.computed_default else column.default and json.loads(column.default)
    assert (column.name, str(column.type), found) == ("C#", type, default)


def test_a_script_is_followed_without_semicolons(tmp_path):
    path = tmp_path / "t.sql"
    path.write_text("""
        -- it's a remark
        CREATE TABLE shop.t (id NUMBER(5), a DATE, b DATE, c DATE, d VARCHAR2(3) NOT NULL, "e" NUMBER(2) DEFAULT 1,
            twice AS (id * 2), SUPPLEMENTAL LOG DATA (ALL) COLUMNS) PARTITION BY HASH (id) PARTITIONS 4
        /
        CREATE UNIQUE INDEX i ON shop.t (id)
        ALTER TABLE shop.t ADD CONSTRAINT pk PRIMARY KEY (id) USING INDEX ENABLE
        ALTER TABLE shop.t DROP (a, b) ALTER TABLE shop.t SET UNUSED COLUMN c
        ALTER TABLE shop.t ADD (f BLOB) MODIFY (d DEFAULT 'x' NULL, "e" NUMBER(12) NOT NULL)
        ALTER TABLE shop.t ADD PARTITION p ALTER TABLE shop.t ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS
        ALTER TABLE shop.t RENAME COLUMN f TO g""")
    found, dialect = read_ddl(path, ["T"])
    assert (dialect, found.key, found.generated) == ("oracle", ("ID",), ("TWICE",))
    assert [(own.name, str(own.type), own.nullable, own.default) for own in found.columns] == [
        ("ID", "int32", False, None),
        ("D", "text", True, '"x"'),
        ("e", "int64", False, "1"),
        ("G", "binary", True, None),
    ]
