"""What happens in Oracle: DDL as people or DBMS_METADATA write it, and changes of rows as LogMiner spells them."""

from typing import NamedTuple


class Script(NamedTuple):
    table: str
    steps: list[str]
    settings: dict[str, str]


def insert(row):
    names = ",".join(f'"{name}"' for name in row)
    return f'insert into "SHOP"."T"({names}) values ({",".join(row.values())});'


def where(row):
    return " and ".join(f'"{name}" IS NULL' if sql == "NULL" else f'"{name}" = {sql}' for name, sql in row.items())


def update(logged, **changed):
    """`logged` are the old values that supplemental logging put into the log."""
    assigned = ", ".join(f'"{name}" = {sql}' for name, sql in changed.items())
    return f'update "SHOP"."T" set {assigned} where {where(logged)};'


def delete(row):
    return f'delete from "SHOP"."T" where {where(row)};'


def date(text):
    return f"TO_DATE('{text}', 'YYYY-MM-DD HH24:MI:SS')"


# By column: its type, and its values in two rows.
KINDS = {
    "ID": ("NUMBER NOT NULL ENABLE", "'1'", "'100'"),
    "FLAG": ("NUMBER(1,0)", "'1'", "'-9'"),
    "SMALL": ("NUMBER(4,0)", "'9999'", "'-9999'"),
    "QTY": ("NUMBER(9,0)", "'999999999'", "'0'"),
    "BIG": ("NUMBER(18,0)", "'999999999999999999'", "'-5'"),
    "WHOLE": ("NUMBER(*,0)", f"'{'9' * 38}'", "'-7'"),
    "PRICE": ("NUMBER(10,2)", "'12345678.9'", "'-.05'"),
    "TINY": ("NUMBER(2,5)", "'.00099'", "'0'"),
    "HUNDREDS": ("NUMBER(5,-2)", "'9999900'", "'-100'"),
    "MILLIONS": ("NUMBER(20,-6)", "'12345678901234567890000000'", "'-1000000'"),
    "FREE": ("NUMBER", f"'{'1234567890' * 4}'", "'-1.5E-30'"),
    "RATIO": ("FLOAT(126)", "'.125'", "'1.0E+40'"),
    "SINGLE": ("BINARY_FLOAT", "'1.10000002E+000'", "'-2.5E+000'"),
    "WIDE": ("BINARY_DOUBLE", "'1.0000000000000001E-001'", "'1.7976931348623157E+308'"),
    "DAY": ("DATE", date("2024-02-29 13:14:15"), date("9999-12-31 23:59:59")),
    "OLD": ("DATE", date("0001-01-01 00:00:00"), date("1500-03-01 00:00:01")),
    "AT0": ("TIMESTAMP (0)", "TO_TIMESTAMP('2024-01-02 03:04:05.')", "TO_TIMESTAMP('1969-12-31 23:59:59.')"),
    "AT3": ("TIMESTAMP (3)", "TO_TIMESTAMP('2024-01-02 03:04:05.678')", "TO_TIMESTAMP('1969-12-31 23:59:59.999')"),
    "AT6": (
        "TIMESTAMP (6)",
        "TO_TIMESTAMP('2024-01-02 03:04:05.678901')",
        "TO_TIMESTAMP('9999-12-31 23:59:59.999999')",
    ),
    "AT9": ("TIMESTAMP (9)", "TO_TIMESTAMP('2024-01-02 03:04:05.678901000')", "TO_TIMESTAMP('1900-01-01 00:00:00.')"),
    "ZONED": (
        "TIMESTAMP (9) WITH TIME ZONE",
        "TO_TIMESTAMP_TZ('2024-01-02 03:04:05.678901000 -08:00')",
        "TO_TIMESTAMP_TZ('2024-06-01 00:00:00.000000000 +05:45')",
    ),
    "LOCAL_AT": ("TIMESTAMP (6) WITH LOCAL TIME ZONE", "TO_TIMESTAMP_TZ('2024-01-02 03:04:05.678901 +00:00')", "NULL"),
    "TERM": ("INTERVAL YEAR (2) TO MONTH", "TO_YMINTERVAL('+01-02')", "TO_YMINTERVAL('-03-06')"),
    "WAIT": (
        "INTERVAL DAY (3) TO SECOND (6)",
        "TO_DSINTERVAL('+001 02:03:04.560000')",
        "TO_DSINTERVAL('-000 00:00:01.500000')",
    ),
    "CODE": ("CHAR(5 BYTE)", "'ab   '", "'     '"),
    "Mixed Case": ("VARCHAR2(20 CHAR) DEFAULT 'it''s'", "'o''clock'", "NULL"),
    "NAME$#": ("NVARCHAR2(20)", r"UNISTR('\00e9\4e2d')", "NULL"),
    "BYTES": ("RAW(16)", "HEXTORAW('00fbff')", "NULL"),
    "PLACE": ("ROWID", "'AAAR3sAAEAAAACXAAA'", "NULL"),
}
STORAGE = """ SEGMENT CREATION IMMEDIATE
  PCTFREE 10 PCTUSED 40 INITRANS 1 MAXTRANS 255
 NOCOMPRESS LOGGING
  TABLESPACE "USERS" """


def dumped(table, columns):
    return f"""
  CREATE TABLE "SHOP"."{table}"
   (\t{", ".join(f'"{name}" {type}' for name, type in columns.items())},
\t CONSTRAINT "PK" PRIMARY KEY ("ID")
  USING INDEX PCTFREE 10 INITRANS 2 MAXTRANS 255 TABLESPACE "USERS"  ENABLE,
\t SUPPLEMENTAL LOG DATA (ALL) COLUMNS
   ){STORAGE};"""


KINDS_DDL = dumped("KINDS", {name: own[0] for name, own in KINDS.items()})
FIRST, SECOND = ({name: own[at] for name, own in KINDS.items()} for at in (1, 2))
NARROW = {"BIG": "'12'", "WHOLE": "'3'", "MILLIONS": "'5000000'", "FREE": "'1.5'"}  # as a double can hold them
FLATTENED = {
    "transforms": "flat",
    "transforms.flat.delete.tombstone.handling.mode": "rewrite",
    "transforms.flat.replace.null.with.default": "false",
    "transforms.flat.add.fields": "op,ts_ms,source.ts_ms,scn,commit_scn",
}
MODES = {
    "precise": {},
    "string": {"decimal.handling.mode": "string", "time.precision.mode": "isostring", "binary.handling.mode": "hex"},
    "legacy": {
        "decimal.handling.mode": "string",
        "legacy.decimal.handling.strategy": "true",
        "binary.handling.mode": "base64-url-safe",
    },
    "double": {
        "decimal.handling.mode": "double",
        "time.precision.mode": "microseconds",
        "binary.handling.mode": "base64",
    },
    "defaults": {"interval.handling.mode": "numeric", "time.precision.mode": "connect"},
    "flattened": FLATTENED,
}


def kinds(mode):
    first, gone = FIRST | (NARROW if mode == "double" else {}), SECOND | {"ID": "'3'"}
    steps = [f"snapshot {KINDS_DDL}", f"snapshot {insert(first)}", insert(SECOND | {"QTY": "'1'"}), insert(gone)]
    return Script("KINDS", [*steps, update(SECOND | {"QTY": "'1'"}, QTY="'0'"), delete(gone)], MODES[mode])


ITEMS = "create table items (id number(9) primary key, name varchar2(9), qty number(5) not null, note varchar2(9))"
PEN = {"ID": "'1'", "NAME": "'pen'", "QTY": "'5'", "NOTE": "NULL"}
INK = {"ID": "'2'", "NAME": "'ink'", "QTY": "'0'", "NOTE": "'blue'"}
NIB = PEN | {"ID": "'3'", "NAME": "'nib'"}


def items(*steps, **settings):
    return Script("ITEMS", [ITEMS, insert(PEN), insert(INK), *steps], settings)


DOCS = "create table docs (id number(9) primary key, title varchar2(9), body clob, scan blob, meta xmltype)"
DOC = {"ID": "'1'", "TITLE": "'a'"}
LOBS = {"BODY": "'long'", "SCAN": "HEXTORAW('00ff')", "META": "'<a/>'"}
EMPTY_LOBS = {"BODY": "EMPTY_CLOB()", "SCAN": "EMPTY_BLOB()"}
LOB_STEPS = [
    DOCS,
    insert(DOC | LOBS),
    update(DOC, TITLE="'b'"),
    update(DOC | {"TITLE": "'b'"}, BODY="'longer'"),
    insert(DOC | LOBS | {"ID": "'2'"}),
    update(DOC | {"ID": "'2'"}, SCAN="NULL"),
    update(DOC | {"ID": "'2'"}, TITLE="'c'"),
]

SCRIPTS = {f"kinds-{mode}": kinds(mode) for mode in MODES} | {
    "logged": items(
        update(PEN, NAME="NULL"),
        update(PEN | {"NAME": "NULL"}, QTY="'0'"),
        update(PEN | {"NAME": "NULL", "QTY": "'0'"}, NOTE="'x'"),
        update(INK, NOTE="NULL"),
        insert(PEN | {"ID": "'0'"}),
        update(PEN | {"ID": "'0'"}, QTY="'6'"),
    ),
    "key logged": items(update({"ID": "'1'", "QTY": "'5'"}, QTY="'6'")),
    "key logged, made-up zero": items(update({"ID": "'1'", "NAME": "'pen'"}, NAME="'nib'")),
    "key logged, flattened": Script(
        "ITEMS",
        [ITEMS.replace("(9), qty", "(9) not null, qty"), insert(PEN), update({"ID": "'1'", "QTY": "'5'"}, QTY="'6'")],
        FLATTENED,
    ),
    "key logged, key update": items(update({"ID": "'1'"}, ID="'7'")),
    "key not logged": items(update({"QTY": "'5'"}, QTY="'6'")),
    "keys shifted": items(update(PEN, ID="'2'") + " then " + update(INK, ID="'3'")),
    "truncate": items("truncate table items", insert(NIB)),
    "altered": items(
        "alter table items add (price number(6,2) default 1.5 not null, code char(3) default 'a', made date)",
        "alter table shop.items rename column name to title",
        "alter table items drop (note)",
        "alter table items modify (qty number(12))",
        "alter table items modify price default 9",
        "alter table items add note varchar2(9) default ''",
        insert(
            {"ID": "'3'", "TITLE": "'nib'", "QTY": "'123456789012'", "PRICE": "'9'", "CODE": "'b  '", "NOTE": "'n'"}
        ),
    ),
    "note added": items(
        "alter table items drop column note", "alter table items add note varchar2(9) default 'secret'"
    ),
    "computed default": items("alter table items add made date default sysdate", insert(NIB)),
    "set unused": items("alter table items set unused (note)", insert({"ID": "'3'", "NAME": "'nib'", "QTY": "'5'"})),
    "partition dropped": items("alter table items drop partition p1 update indexes"),
    "partition truncated": items("alter table items truncate partition p1"),
    "partition added": items("alter table items add partition p9 values less than (9)"),
    "exchanged": items(ITEMS.replace("items", "parts"), "alter table parts exchange partition p1 with table items"),
    "made again": items("drop table items purge", ITEMS, insert(NIB)),
    "swapped": items(
        ITEMS.replace("items", "copy"),
        "alter table items rename to old",
        "alter table copy rename to items",
        insert(NIB),
    ),
    "virtual": Script(
        "ITEMS",
        [
            "snapshot "
            + dumped("ITEMS", {"ID": "NUMBER(9,0)", "TWICE": 'NUMBER GENERATED ALWAYS AS ("ID"*2) VIRTUAL'}),
            "snapshot " + insert({"ID": "'1'"}),
        ],
        {},
    ),
    "lobs": Script("DOCS", LOB_STEPS, {"lob.enabled": "true"}),
    "lobs as hex": Script("DOCS", LOB_STEPS, {"lob.enabled": "true", "binary.handling.mode": "hex"}),
    "lobs not enabled": Script("DOCS", [DOCS, insert(DOC | EMPTY_LOBS), update(DOC, TITLE="'b'")], {}),
    "lobs and a new key": Script("DOCS", [DOCS, insert(DOC | LOBS), update(DOC, ID="'2'")], {}),
    "odd name": Script(
        "Order$#", ["snapshot " + dumped("Order$#", {"ID": "NUMBER(9,0)"}), "snapshot " + insert({"ID": "'1'"})], {}
    ),
    "extremes": Script(
        "ITEMS",
        [
            "create table items (id number(9) primary key, whole integer, fine timestamp(9), day date)",
            insert(
                {
                    "ID": "'1'",
                    "WHOLE": f"'{'1234567890' * 4}'",
                    "FINE": "TO_TIMESTAMP('2024-01-02 03:04:05.123456789')",
                }
            ),
            insert({"ID": "'2'", "FINE": "TO_TIMESTAMP('9999-12-31 00:00:00.')", "DAY": date("-0044-03-15 00:00:00")}),
        ],
        {},
    ),
}
