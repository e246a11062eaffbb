"""Values that a cast must keep or refuse, and the queries that try them in any dialect."""

import json
from datetime import date, datetime
from decimal import Decimal

from lakefeed.model.types import Column, Type, decimal_type

REFUSED = object()
MONEY = decimal_type(10, 2)


def _type(kind):
    return kind if isinstance(kind, Type) else Type(kind)


def sent(kind, wire="plain", into=None):
    """A column of messages without schemas, and the type that it is published as."""
    column = Column("v", _type(kind), wire, assumed=True, wire_scale=2 if wire == "unscaled" else None)
    return column, _type(into or kind)


# Each has a column, and for each JSON value the value that must be published.
READINGS = [
    (sent("int32"), {"1.7": REFUSED, '"1e-1"': REFUSED, "3000000000": REFUSED, '"many"': REFUSED, "2.0": 2, "-5": -5}),
    (sent("int64"), {"9007199254740993": 2**53 + 1, '"9007199254740993.5"': REFUSED, '"0.00012e5"': 12}),
    (sent("int8"), {"0.4": REFUSED, "true": 1}),
    (sent("uint64"), {"-1": 2**64 - 1, "-0.5": REFUSED, "1.5": REFUSED}),
    (sent(MONEY), {'"0.0049"': REFUSED, "1e-7": REFUSED, '"1.2300"': Decimal("1.23"), "1.5e3": 1500, "1e8": REFUSED}),
    (sent(MONEY, "unscaled"), {"0.0049": REFUSED, '"0.0049"': REFUSED, '"f/////////8="': REFUSED, '"ZA=="': 1}),
    (sent("float"), {"0.123456789": REFUSED, "16777217": REFUSED, "1e39": REFUSED, "1e-50": REFUSED, "0.5": 0.5}),
    (sent("float", into="double"), {"0.1": 0.10000000149011612, "0.10000000149011612": 0.10000000149011612}),
    (sent("float", into="double"), {"2.14748365E9": 2.0**31, "0": 0, "0.123456789": 0.123456789}),
    (sent("double"), {"9007199254740993": REFUSED, '"0.12345678901234567890123"': REFUSED, "0.0": 0}),
    (sent("double"), {"0.30000000000000004": 0.1 + 0.2, "2.82879384806159008E17": 2.82879384806159e17}),
    (
        sent("datetime", "millis"),
        {"1700000000000000": REFUSED, "1.5": REFUSED, "1": datetime(1970, 1, 1, 0, 0, 0, 1000)},
    ),
    (sent("datetime", "micros"), {"1700000000000000000": REFUSED, '"2026-03-01"': REFUSED}),
    (sent("datetime", "nanos"), {"1999": REFUSED, "-1000": datetime(1969, 12, 31, 23, 59, 59, 999999)}),
    (sent("time", "millis"), {"36000000000": REFUSED, "1800000000": REFUSED, "86399000": 86399000000}),
    (sent("time", "nanos"), {"1": REFUSED}),
    (sent("time", "clock"), {'"00:00:00.0000001Z"': REFUSED, '"00:00:01.000000000Z"': 1_000_000}),
    (sent("date", "days"), {"1700000000000": REFUSED, "1.5": REFUSED}),
    (sent("date"), {'"2026-03-01T00:00:01Z"': REFUSED, '"2026-03-01T00:00:00Z"': date(2026, 3, 1)}),
    (sent("datetime"), {'"2026-03-01T00:00:00.0000001"': REFUSED, '"2026-03-01T00:00:00+09:00"': REFUSED}),
    (sent("instant"), {"20231": REFUSED, '"2026-03-01T09:00:00.000001000+09:00"': datetime(2026, 3, 1, 0, 0, 0, 1)}),
    (sent(Type("binary", 8), "bits"), {'"AAE="': REFUSED, '"AQA="': b"\1"}),
    (sent(Type("array", item=Type("int32"))), {"[1,1.7]": REFUSED, "5": REFUSED, "[1,null]": [1, None]}),
    (sent("numeric", "variable"), {'"ZA=="': REFUSED}),
    # What `types` asks for.
    (sent("int32", into=MONEY), {"1.7": Decimal("1.70"), "2": 2, "1.789": REFUSED}),
    (sent("int32", into="text"), {"1.7": "1.7"}),
    (sent(MONEY, into="numeric"), {'"0.0049"': "0.0049", '"NAN"': "NaN"}),
    (sent(MONEY, "unscaled", "int32"), {'"AKo="': REFUSED, '"ZA=="': 1}),
    (sent("uint64", into="int32"), {"-1": REFUSED}),
    (sent("double", into="float"), {"0.123456789": REFUSED, "0.25": 0.25}),
    (sent("double", into=MONEY), {"0.1": Decimal("0.10"), "0.125": REFUSED}),
    (sent("int64", into="double"), {"9007199254740993": REFUSED, "9007199254740992": 2.0**53}),
    (sent("int16", into="boolean"), {"2": REFUSED, "1": True, "0": False}),
    (sent("datetime", "micros", "date"), {"1": REFUSED, "86400000000": date(1970, 1, 2)}),
    (sent("datetime", "micros", "int64"), {"1500000": REFUSED}),
    (sent("binary", "base64", "text"), {'"5ZCN"': "名"}),
    (sent("text", into="binary"), {'"\\\\x41"': b"\\x41"}),
    (sent("text", into=Type("array", item=Type("int32"))), {'"[1.7]"': REFUSED, '"[2]"': [2]}),
]


def query(dialect, column, target, values):
    """Gives each value's number, and what it is read as."""
    rows = ", ".join(f"({at}, {dialect.text(f'{{{json.dumps(column.name)}:{v}}}')})" for at, v in enumerate(values))
    members, [text] = dialect.members("doc", [column.name])
    # Without the condition, a planner would work out the expression for each row by itself.
    parsed = f"SELECT n, doc, {members} AS members FROM (VALUES {rows}) AS sent (n, doc) WHERE random() < 2"
    value = dialect.decode("t", column, "doc", Column("amount", target))
    return f"SELECT n, {value} AS v FROM (SELECT n, doc, {text} AS t FROM ({parsed}) p) texts"


def wrong_readings(dialect, run):
    """`run` gives a query's rows as tuples."""
    wrong = []
    for (column, target), cases in READINGS:
        kept = {value: result for value, result in cases.items() if result is not REFUSED} | {"null": None}
        got = dict(run(query(dialect, column, target, kept)))
        for at, (value, result) in enumerate(kept.items()):
            if (got[at].replace(tzinfo=None) if isinstance(got[at], datetime) else got[at]) != result:
                wrong.append((str(column.type), str(target), value, got[at]))
        for value in cases.keys() - kept.keys():
            try:
                outcome = str(run(query(dialect, column, target, [value])))
            except Exception as error:
                outcome = str(error)
            if "lakefeed: column 'amount' has" not in outcome[:400]:
                wrong.append((str(column.type), str(target), value, outcome[:200]))
    return wrong
