"""Spark's and Trino's SQL decode every wire form as DuckDB's does."""

import base64
import json
import random
from datetime import datetime

import pytest

from lakefeed import sql
from lakefeed.debezium.wire import DATE_INFINITIES, INFINITE_TICKS
from lakefeed.model.types import Column, Type, decimal_type
from lakefeed.table.dialects.duckdb import DuckDBDialect, add_functions
from lakefeed.table.dialects.spark import SETTINGS, SparkDialect
from lakefeed.table.dialects.trino import TrinoDialect
from tests.support import casts

NAME = 'it\'s "${a}" \\ `名`'


def unscaled(number):
    return base64.b64encode(number.to_bytes((number + (number < 0)).bit_length() // 8 + 1, signed=True)).decode()


def whole_numbers(digits):
    chance = random.Random(digits)
    edges = [0, 1, 127, 128, 255, 256, 2**63 - 1, 2**63, 2**64, 10**15, 10**digits - 1]
    edges += [chance.randrange(10 ** chance.randint(1, digits)) for _ in range(8)]
    return [sign * number for number in edges if number < 10**digits for sign in (1, -1)]


def decimals(precision, scale, *numbers):
    column = Column(NAME, decimal_type(precision, scale), "unscaled", wire_scale=scale)
    return column, [json.dumps(unscaled(number)) for number in whole_numbers(precision)] + list(numbers)


def values(kind, wire, *sent):
    return Column(NAME, kind if isinstance(kind, Type) else Type(kind), wire), list(map(json.dumps, sent))


def cut_to_micros(kind, wire, *sent):
    return Column(NAME, Type(kind), wire, step_ns=100, truncated=True), list(map(json.dumps, sent))


FORMS = [
    decimals(10, 2, "-12.5", "1E+3"),
    decimals(38, 10, "1234567890123456789012345678.0123456789"),
    decimals(38, 30),
    decimals(5, -2),
    decimals(65, 20, "0.12345678901234567890123"),
    values("numeric", "variable", *({"scale": n % 7 - 2, "value": unscaled(n)} for n in whole_numbers(70))),
    values("numeric", "plain", "NAN", "POSITIVE_INFINITY", "1E+3", "-1.50E-7", "0E-8", "12.345e1", "0.10"),
    values("uint64", "plain", -1, 2**63 - 1, "18446744073709551615"),
    values("double", "plain", 1e308, 5e-324, -0.1, "Infinity"),
    values("float", "plain", 3.4028235e38, 0.1),
    values("int8", "plain", True, False, -128),
    values("text", "plain", "", "null", '"\\\n😀'),
    values("binary", "plain", "", "00ff"),
    values("binary", "base64url", "-_8="),
    values("text", "base64", "5ZCN"),
    values(Type("binary", 12), "bits", "", "AQ==", "AQ8="),
    values("date", "days", -719162, -1, 2932896, *DATE_INFINITIES, -2147483648),
    values("datetime", "micros", -62135596800000000, -1, 253402300799999999, INFINITE_TICKS, -INFINITE_TICKS),
    values("datetime", "millis", -12219292800001, 1),
    values("datetime", "nanos", -1000, 2000),
    cut_to_micros("datetime", "nanos", -100, 1700, -4852116231933722724, -6795364578871345152),
    cut_to_micros("time", "nanos", 86399999999900),
    (
        Column(NAME, Type("instant"), shifted_before_1970="yes"),
        [
            f'"{day}T01:02:03.25-05:30"'
            for day in ("0000-12-30", "1000-06-07", "1969-12-31", "1970-01-01", "2024-02-29")
        ],
    ),
    cut_to_micros("time", "clock", "23:59:59.9999999Z", "00:00:00Z"),
    cut_to_micros("instant", "plain", "2026-03-01T00:00:00.0000019+09:00", "2026-03-01T00:00:00Z"),
    values("time", "millis", -3020399000, 1),
    values("time", "clock", "23:59:59.999999Z", "01:02:03.4Z", "00:00:00Z"),
    values("date", "plain", "1582-10-10", "2026-03-01Z", "infinity"),
    values("datetime", "plain", "2026-03-08T02:30:00.123456000Z", "1000-01-01 00:00:00"),
    values("instant", "plain", "2026-03-01T00:00:00.000001+09:00", "2026-03-01 00:00:00+00", "-infinity"),
    values("text", "geometry", {"wkb": "AQI=", "srid": 4326}, {"wkb": "AQI=", "srid": None}),
    values(Type("array", item=Type("text")), "plain", [], ["a", None, "null"]),
    values(Type("array", item=Type("datetime")), "micros", [1, None]),
    (Column(NAME, Type("text"), "json"), ['{"b":1,"a":[true,"x"]}']),
]


def query(dialect, column, sent, into=None):
    name = json.dumps(NAME, ensure_ascii=False)
    rows = ", ".join(f"({at}, {dialect.text(f'{{{name}:{value}}}')})" for at, value in enumerate([*sent, "null"]))
    members, [text] = dialect.members("doc", [NAME])
    # Without the condition, a planner would work out the expression for each row by itself.
    parsed = f"SELECT n, doc, {members} AS members FROM (VALUES {rows}) AS sent (n, doc) WHERE random() < 2"
    value = dialect.decode("t", column, "doc", into)
    return f"SELECT n, {value} FROM (SELECT n, doc, {text} AS t FROM ({parsed}) p) texts"


def naive(value):
    if isinstance(value, list):
        return [naive(item) for item in value]
    return value.replace(tzinfo=None) if isinstance(value, datetime) else value


def rows_of(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


@pytest.fixture(params=["spark", "trino"])
def engine(request):
    """Its dialect, and a function that gives a query's rows."""
    server = request.getfixturevalue(request.param)
    if request.param == "trino":
        return TrinoDialect(), server.query
    session = server.newSession()
    for setting in SETTINGS.items():
        session.conf.set(*setting)
    return SparkDialect(), lambda text: rows_of(session.sql(text).toArrow())


def test_a_cast_keeps_the_value_or_names_the_column(engine):
    assert not casts.wrong_readings(*engine)


def test_wire_forms(engine):
    (dialect, run), duckdb = engine, sql.connect(256 << 20)
    add_functions(duckdb)
    wrong = []
    for column, sent in FORMS:
        expected = dict(rows_of(duckdb.sql(query(DuckDBDialect(), column, sent)).to_arrow_table()))
        got = dict(run(query(dialect, column, sent)))
        for at, value in enumerate([*sent, "null"]):
            same = naive(got[at]) == expected[at]
            if column.type.kind == "float" and value != "null":  # Trino sends a float's shortest digits
                same = got[at] == pytest.approx(expected[at], rel=1e-7)
            wrong += [] if same else [(str(column.type), column.wire, value, got[at], expected[at])]
    assert not wrong


def test_text_keeps_the_digits_past_the_microsecond(engine):
    dialect, run = engine
    for (column, sent), text in [
        (cut_to_micros("datetime", "nanos", -999999300), "1969-12-31 23:59:59.0000007"),
        (cut_to_micros("instant", "plain", "2026-03-01T09:00:00.1200007+09:00"), "2026-03-01 00:00:00.1200007"),
        (cut_to_micros("time", "clock", "00:00:01.0000001Z"), "1000000.1"),
    ]:
        assert dict(run(query(dialect, column, sent, Column(NAME, Type("text"))))) == {0: text, 1: None}
