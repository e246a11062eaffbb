"""`columns`: how each type reads a member of a document."""

import json
import math
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction

import duckdb
import pyarrow as pa
import pytest
from pydantic import ValidationError

from lakefeed.config import Table
from lakefeed.config.documents import TypedColumn
from lakefeed.transforms.typed_columns import is_unfit, typed_columns, unfit_member, value_or_null

OID = "65f1c0ffee0123456789abcd"
UUID = {"$binary": "ABEiM0RVZneImaq7zN3u/w==", "$type": "04"}


@pytest.fixture(scope="module")
def db():
    with duckdb.connect() as connection:
        yield connection


def select(db, value, documents):
    db.register("given", pa.table({"document": [json.dumps(own, separators=(",", ":")) for own in documents]}))
    return db.sql(f"SELECT {value} FROM given").to_arrow_table()[0]


def read(db, type, documents, path="v"):
    made = typed_columns(Table(name="orders", columns={"made": {"path": path, "type": type}}))["made"]
    return select(db, made.value, documents).cast(made.type.arrow()).to_pylist()


def long(number):
    return {"$numberLong": str(number)}


def decimal(text):
    return {"$numberDecimal": text}


HELD = {
    "text": [("", ""), ("null", "null"), ('a"\\\0é😀', 'a"\\\0é😀')],
    "boolean": [(True, True), (False, False)],
    "int32": [(-(2**31), -(2**31)), (long(7), 7), (2.0, 2), (decimal("1.00E+3"), 1000), (decimal("0E+6000"), 0)],
    "int64": [(long(2**63 - 1), 2**63 - 1), (float(2**60), 2**60), (-0.0, 0)],
    "double": [(5e-324, 5e-324), (1e23, 1e23), (3, 3.0), (long(2**60), 2.0**60), (decimal("19.990"), 19.99)],
    "decimal(12,2)": [(decimal("-1.100"), Decimal("-1.1")), (19.99, Decimal("19.99")), (5, Decimal(5))],
    "instant": [
        ({"$date": -1}, datetime(1969, 12, 31, 23, 59, 59, 999000, UTC)),
        ({"$date": -62135596800000}, datetime(1, 1, 1, tzinfo=UTC)),
    ],
    "date": [({"$date": -86400000}, date(1969, 12, 31))],
    "binary": [({"$binary": "", "$type": "00"}, b""), ({"$binary": "AP/+", "$type": "80"}, b"\0\xff\xfe")],
    "objectid": [({"$oid": OID}, OID)],
    "uuid": [(UUID, "00112233-4455-6677-8899-aabbccddeeff")],
    "json": [("a", '"a"'), ({"b": [1.0, long(2)], "a": None}, '{"b":[1.0,{"$numberLong":"2"}],"a":null}')],
}
UNFIT = {
    "text": [1, True, {"$oid": OID}, ["a"], {}],
    "boolean": [0, "true"],
    "int32": [2**31, long(2**31), 1.5, 1e-300, "1", True, decimal("NaN"), decimal("1E+6000"), {"$numberLong": "x"}],
    "int64": [2.0**63, {"$numberDouble": "Infinity"}, {"$date": 1}],
    "double": [long(2**53 + 1), decimal("0.12345678901234567890"), decimal("1E-6000"), decimal("1E+400"), "1.5", True],
    "decimal(12,2)": [decimal("0.001"), decimal("9.999"), 0.1 + 0.2, 1e10, decimal("Infinity")],
    "instant": [{"$date": 253402300800000}, {"$date": -(2**63)}, {"$date": "soon"}, "2026-03-01T00:00:00Z", 0],
    "date": [{"$date": 1}],
    "binary": ["AP/+", {"$binary": "A", "$type": "00"}],
    "objectid": [OID, {"$oid": OID, "more": 1}],
    "uuid": [UUID | {"$type": "03"}, UUID | {"$binary": "AP/+"}],
}


@pytest.mark.parametrize("type", HELD)
def test_a_type_holds_its_values_exactly_and_a_missing_member_is_null(db, type):
    documents = [*({"v": given} for given, _ in HELD[type]), {"v": None}, {"V": 1}]
    assert read(db, type, documents) == [*(value for _, value in HELD[type]), None, None]


def test_a_double_keeps_what_is_not_finite_and_the_sign_of_zero(db):
    values = read(db, "double", [{"v": own} for own in ({"$numberDouble": "NaN"}, decimal("-Infinity"), -0.0)])
    assert repr(values) == repr([math.nan, -math.inf, -0.0])


@pytest.mark.parametrize("type", UNFIT)
def test_any_other_value_fails_with_its_kind_and_the_fix(db, type):
    documents = [{"_id": "secret", "v": value} for value in UNFIT[type]]
    assert all(select(db, is_unfit(TypedColumn(path="v", type=type)), documents).to_pylist())
    with pytest.raises(duckdb.Error) as failure:
        read(db, type, documents)
    stop = unfit_member(str(failure.value))
    assert stop.cause.startswith(f"The column 'made' of orders is {type}, and a document has ")
    assert "json" in stop.fix
    assert "secret" not in str(failure.value)


@pytest.mark.parametrize(
    ("type", "digits", "scale"),
    [("decimal(38,10)", 38, 10), ("decimal(9,2)", 9, 2), ("decimal(4,4)", 4, 4), ("decimal(18,0)", 18, 0)],
)
def test_a_decimal_is_taken_exactly_if_it_fits(db, type, digits, scale):
    chance = random.Random(1)
    wholes = (chance.choice((1, -1)) * chance.randrange(10 ** chance.randint(1, 17)) for _ in range(1500))
    numbers = [Decimal(f"{whole}{'0' * chance.randrange(17)}e{chance.randint(-40, 30)}") for whole in wholes]
    found = select(db, value_or_null(TypedColumn(path="v", type=type)), [{"v": decimal(str(own))} for own in numbers])
    unscaled = (Fraction(own) * 10**scale for own in numbers)
    fits = [own.denominator == 1 and abs(own) < 10**digits for own in unscaled]
    assert found.to_pylist() == [number if held else None for number, held in zip(numbers, fits, strict=True)]


def test_a_path_reaches_members_and_elements_of_any_name(db):
    document = {"a": {"b": 1}, "a.b": 2, "items": [{"n": 3}, [4]], "map": {"0": 5}, 'it\'s "x"': {"/~": {"": {"*": 6}}}}
    paths = ["a.b", '"a.b"', "items.0.n", "items.1.0", "map.0", '"it\'s ""x"""./~.""."*"', "items.2.n", "a.b.c"]
    assert [read(db, "int32", [document], path)[0] for path in paths] == [1, 2, 3, 4, 5, 6, None, None]
    with pytest.raises(duckdb.Error, match=r"an array on the way to 'items\.n'"):
        read(db, "int32", [document], "items.n")


def test_a_column_is_named_after_its_path():
    given = {"customer.e-mail": "String", "_id.region": "int", "total": {"type": "numeric(5, 2)"}, "gone": None}
    found = {name: (own.path, own.type) for name, own in Table(name="t", columns=given).columns.items()}
    assert found == {
        "customer_e_mail": ("customer.e-mail", "text"),
        "id_region": ("_id.region", "int32"),
        "total": ("total", "decimal(5,2)"),
    }


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        *(({"columns": {path: "text"}}, "is not a path") for path in ("items[0]", "a..b", "$.a", "a.*", '"a"b', "a.")),
        *(({"columns": {"a": type}}, "give text, boolean") for type in ("decimal", "decimal(39,0)", "float")),
        ({"columns": {"a.b": "text", "A_b": "text"}}, "another name"),
        ({"columns": {"document": "text"}}, "another name"),
        ({"columns": ["a"]}, "each path with its type"),
        ({"columns": {"a": "text"}, "mode": "history"}, "`mode: history` cannot have typed `columns`"),
    ],
)
def test_a_wrong_setting_is_refused(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        Table(name="t", **settings)
