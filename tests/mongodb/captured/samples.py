"""The values and ids that the captured collections hold."""

import math
import struct
import uuid

import bson
from bson import Binary, Code, DatetimeMS, DBRef, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp
from bson.raw_bson import RawBSONDocument

OBJECT_ID = ObjectId("65f1c0ffee0123456789abcd")
UUID = uuid.UUID("00112233-4455-6677-8899-aabbccddeeff")


def _raw(*members):
    """A document that pymongo cannot write, from (type, name, bytes) for each member."""
    body = b"".join(bytes([kind]) + name.encode() + b"\0" + value for kind, name, value in members)
    return RawBSONDocument(struct.pack("<i", len(body) + 5) + body + b"\0")


def _string(text):
    return struct.pack("<i", len(text) + 1) + text.encode() + b"\0"


def _nested(depth):
    return {"in": [_nested(depth - 1)]} if depth else 1


VALUES = {
    "int32": [0, 1, -1, 2**31 - 1, -(2**31)],
    "int64": [Int64(number) for number in (0, 1, 2**31, 2**53 + 1, 2**63 - 1, -(2**63))],
    "double": [0.0, -0.0, 1.0, 0.1, -1.5, 1e7, 1234567.0, 0.001, 0.0001, 1e16, 1e21, 1e23, 2e23, 0.1 + 0.2],
    "double at its limits": [5e-324, 2.2250738585072014e-308, 1.7976931348623157e308, 2.0**53, 2.0**63, 2.0**-44],
    "nan": [math.nan],
    "infinity": [math.inf, -math.inf],
    "decimal": [Decimal128(text) for text in ("0", "-0", "1.0", "1.10", "1E+3", "0.000000001", "9" * 34, "-12.345")],
    "decimal at its limits": [Decimal128(text) for text in ("1E-6176", "9.9E+6144", "NaN", "Infinity", "-Infinity")],
    "date": [DatetimeMS(ms) for ms in (0, 1, 1_700_000_000_000, 1_700_000_000_120, -1, -62_135_596_800_000)],
    "far date": [DatetimeMS(ms) for ms in (253_402_300_799_999, 253_402_300_800_000, 2**63 - 1, -(2**63))],
    "binary": [b"", b"\0\xff\xfe", Binary(b"old", 2), Binary(b"m" * 16, 5), Binary(b"own", 0x80), Binary(b"x", 0xFF)],
    "uuid": [Binary(UUID.bytes, 4), Binary(UUID.bytes, 3)],
    "vector": [Binary(b"\x03\x00\x01\x02", 9)],
    "regex": [Regex('^a/b\\d"$', "imsx"), Regex("", "")],
    "timestamp": [Timestamp(1, 2), Timestamp(2**32 - 1, 2**32 - 1)],
    "object id": [OBJECT_ID],
    "bounds": [MinKey(), MaxKey()],
    "code": [Code("f()"), Code("g(x)", {"x": Int64(1)})],
    "constant": [True, False, None],
    "string": ["", 'a "b" \\ / \n\r\t\b\f', "\0\x01\x1f\x7f", "NaN", '{"$oid": "x"}', "a,b: [c]"],
    "unicode": ["é e\u0301 ß 日本語 עברית", "😀 \U0010ffff", "\x85\xa0\xad\u2028\u2029\u200b\ufeff\uffff"],
    "empty": [{}, [], [[]], [{}]],
    "array": [[1, 2], [1, "a", None, 2.0, Int64(3)], [[1], [2, [3]]], [{"a": 1}, {"b": "x"}], [None]],
    "order": [{"b": 1, "a": 2, "10": 3, "2": 4, "B": 5}],
    "names": [{"": 1, "a.b": 2, "a": {"b": 3}, "$price": 4, "a b": 5, 'q"\\': 6, "ü😀": 7, "_id": 8}],
    "deep": [_nested(30)],
    "reference": [DBRef("orders", OBJECT_ID, "shop")],
    "deprecated": [
        _raw((0x06, "undefined", b"")),
        _raw((0x0E, "symbol", _string("s"))),
        _raw((0x0C, "pointer", _string("shop.orders") + OBJECT_ID.binary)),
    ],
}

# Ordinary documents that JSON cannot tell from another value.
LOOKALIKES = {
    "members": [{"$numberLong": "5"}, {"$oid": str(OBJECT_ID)}, {"$date": 5}, {"$date": "soon"}, {"$regex": "^a"}],
    "repeated name": [_raw((0x10, "a", struct.pack("<i", 1)), (0x10, "a", struct.pack("<i", 2)))],
}

# No two are equal to MongoDB.
IDS = [
    *(OBJECT_ID, str(OBJECT_ID), f'{{"$oid": "{OBJECT_ID}"}}', f'{{"$oid":"{OBJECT_ID}"}}'),
    *(1, "1", '"1"', -7, Int64(2), Int64(2**53 + 1), Int64(2**63 - 1), 3.0, "3.0", 1.5, -0.0, 1e21, 2.0**53, 0.1),
    *(math.nan, "NaN", math.inf, -math.inf, Decimal128("4.00"), Decimal128("0.1"), Decimal128("2.5")),
    *(None, "null", True, "true", False, "", " ", "a", "A", "a ", "é", "e\u0301", '😀 "q" \\ \n'),
    *(Binary(UUID.bytes, 4), Binary(UUID.bytes, 3), UUID.bytes, str(UUID), b""),
    *(DatetimeMS(ms) for ms in (0, 1_700_000_000_120, -1, 253_402_300_800_000)),
    *(Timestamp(1, 2), MinKey(), MaxKey(), Code("f()")),
    *({}, {"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": "1"}, {"a": Int64(5), "b": {"c": [1, 2.0], "d": OBJECT_ID}}),
]

# Each pair is one id to MongoDB.
EQUAL_IDS = [
    (1, 1.0),
    (2, Int64(2)),
    (3.0, Decimal128("3.00")),
    (0.0, -0.0),
    (1.5, Decimal128("1.50")),
    ({"a": 1}, {"a": 1.0}),
]


def documents(values, prefix):
    """One document for each value, with the id `<prefix> <kind> <number>`."""
    return [
        RawBSONDocument(bson.encode({"_id": f"{prefix} {kind} {number}", "v": value}))
        for kind, samples in values.items()
        for number, value in enumerate(samples)
    ]
