"""A table with a column of every ordinary type, and edge values for each."""

from datetime import UTC, date, datetime
from decimal import Decimal
from struct import pack, unpack


def single(number):
    return unpack("f", pack("f", number))[0]


POINT = "0101000000" + pack("<dd", 1.5, -2).hex()
LAST = datetime(9999, 12, 31, 23, 59, 59, 999999)
TEXTS = {"''": "", "' a|b,\"c\" '": ' a|b,"c" ', "'抹茶🍵'": "抹茶🍵", "'~'": "~", "'one\r\ntwo'": "one\r\ntwo"}
DOUBLES = {
    str(number): number
    for number in (0.0, 0.1, -1.7976931348623157e308, 2.2250738585072014e-308, -0.00012345678901234567, 8.0, 1e22)
}
SHARED = {
    "SMALLINT": {"-32768": -32768, "32767": 32767},
    "BIGINT": {str(number): number for number in (-(2**63), 2**63 - 1, 0)},
    "DOUBLE PRECISION": DOUBLES,
    "DECIMAL(10,2)": {text: Decimal(text) for text in ("-99999999.99", "0.00", "-0.01")},
    "DECIMAL(4,4)": {text: Decimal(text) for text in ("0.5000", "-0.0001")},
    "DECIMAL(38,10)": {text: Decimal(text) for text in ("9" * 28 + "." + "9" * 10, "0.0000000001")},
    "DECIMAL(65,20)": {text: text for text in ("-" + "9" * 45 + "." + "9" * 20, "1.28" + "0" * 18, "0." + "0" * 20)},
    "BIT(1)": {"b'1'": True, "b'0'": False},
    "BIT(12)": {"b'100000000001'": b"\x08\x01", "b'000000000000'": b"\0\0"},
    "BIT(64)": {f"b'{'1' * 63}0'": b"\xff" * 7 + b"\xfe"},
    "VARCHAR(40)": TEXTS,
    "TEXT": TEXTS | {"REPEAT('é', 5000)": "é" * 5000},
    "DATE": {"'1000-01-01'": date(1000, 1, 1), "'2024-02-29'": date(2024, 2, 29), "'9999-12-31'": LAST.date()},
}
MYSQL = SHARED | {
    "TINYINT(1)": {"-128": -128, "2": 2},
    "TINYINT UNSIGNED": {"255": 255},
    "MEDIUMINT": {"-8388608": -8388608},
    "INT(8) UNSIGNED ZEROFILL": {"4294967295": 4294967295, "7": 7},
    "BIGINT UNSIGNED": {str(2**64 - 1): Decimal(2**64 - 1), "0": Decimal(0)},
    "DECIMAL(8,2) ZEROFILL": {"1.5": Decimal("1.50")},
    "FLOAT": {text: single(float(text)) for text in ("1234567.9", "0.1", "-3.4e38")},
    "FLOAT(7,2)": {"12.34": single(12.34)},
    "CHAR(5)": {"'ab  '": "ab"},
    "VARCHAR(9) CHARACTER SET latin1": {"'größe'": "größe"},
    "ENUM('small', 'x large', '大')": {"'大'": "大", "'x large'": "x large"},
    "SET('red', 'green')": {"'green,red'": "red,green", "''": ""},
    "JSON": {"""'{"a":[1,2.5,null],"b":"x, \\\\"y\\\\": z"}'""": '{"a":[1,2.5,null],"b":"x, \\"y\\": z"}', "'7'": "7"},
    "BINARY(4)": {"x'61'": b"a\0\0\0"},
    "BLOB": {"x''": b"", "x'ff00fe'": b"\xff\0\xfe", "REPEAT(x'ff', 5000)": b"\xff" * 5000},
    "YEAR": {"1901": 1901, "2155": 2155},
    "DATE NULL": {"'0000-00-00'": None, "'2020-00-15'": None},
    "DATETIME": {"'1000-01-01 00:00:00'": datetime(1000, 1, 1), "'0000-00-00 00:00:00'": None},
    "DATETIME(6)": {f"'{LAST}'": LAST, "'1969-12-31 23:59:59.5'": datetime(1969, 12, 31, 23, 59, 59, 500000)},
    "TIMESTAMP(3) NULL": {"'2038-01-19 03:14:07.999'": datetime(2038, 1, 19, 3, 14, 7, 999000, UTC), "0": None},
    "TIME": {"'-838:59:59'": -3020399000000, "'00:00:00'": 0},
    "TIME(6)": {"'25:30:00.5'": 91800500000, "'-01:02:03.25'": -3723250000},
    "POINT": {"POINT(1.5, -2)": POINT},
    "GEOMETRY": {"ST_GeomFromText('POINT(1.5 -2)', 3857)": f"SRID=3857;{POINT}"},
}
POSTGRES = SHARED | {
    "BOOLEAN": {"true": True, "false": False},
    "REAL": {"1234567.9": single(1234567.9), "0.1": single(0.1), "'Infinity'": float("inf")},
    "FLOAT8": {"'5e-324'": 5e-324, "'-Infinity'": float("-inf")},
    "NUMERIC": {"1e40": "1" + "0" * 40, "-0.000000000000000000015": "-0.000000000000000000015", "100": "100"},
    "MONEY": {"'-1234.5'": Decimal("-1234.50")},
    "VARBIT(12)": {"b'101'": b"\0\5"},
    "CHAR(5)": {"'ab'": "ab   "},
    "BYTEA": {"''": b"", "'\\xff00fe'": b"\xff\0\xfe", "decode(repeat('ff', 5000), 'hex')": b"\xff" * 5000},
    "DATE NULL": {"'infinity'": LAST.date(), "'-infinity'": date.min},
    "TIMESTAMP": {
        "'infinity'": LAST,
        "'-infinity'": datetime.min,
        "'1969-12-31 23:59:59.5'": datetime(1969, 12, 31, 23, 59, 59, 500000),
    },
    "TIMESTAMPTZ": {
        "'2024-03-10 02:30:00+09'": datetime(2024, 3, 9, 17, 30, tzinfo=UTC),
        "'infinity'": LAST.replace(tzinfo=UTC),
    },
    "TIME": {"'23:59:59.999999'": 86399999999, "'00:00'": 0},
    "TIMETZ": {"'12:30:00.25+02'": "10:30:00.25Z", "'00:00:00+00'": "00:00:00Z"},
    "INTERVAL": {
        "'1 year 2 months 3 days 04:05:06.78'": "P1Y2M3DT4H5M6.78S",
        "'-50 hours -10 s'": "P0Y0M0DT-50H0M-10S",
        "'0'": "P0Y0M0DT0H0M0S",
    },
    "UUID": {"'43B23FC0-04ca-6ee9-a9b2-176311d59ff2'": "43b23fc0-04ca-6ee9-a9b2-176311d59ff2"},
    "JSON": {"""'{"b":  1, "a": null}'""": '{"b":  1, "a": null}'},
    "JSONB": {"""'{"b":1,"a":null}'""": '{"a": null, "b": 1}'},
    "XML": {"'<a>b</a>'": "<a>b</a>"},
    "INET": {"'192.0.2.1'": "192.0.2.1", "'198.51.100.7/24'": "198.51.100.7/24"},
    "MACADDR": {"'08:00:2B:01:02:03'": "08:00:2b:01:02:03"},
    "INT4RANGE": {"'[1,5]'": "[1,6)", "'empty'": "empty"},
    "TSTZRANGE": {"'[2024-01-01 09:00+09,)'": '["2024-01-01 00:00:00+00",)'},
    "POINT": {"'(1.5,-2)'": POINT},
    "hstore": {"""'a=>"x y", b=>NULL'""": '{"a":"x y","b":null}', "''": "{}"},
    "citext": {"'MiXed'": "MiXed"},
    "size": {"'大'": "大"},
    "price": {"12.5": Decimal("12.50")},
    "INT[]": {"'{1,NULL,-3}'": [1, None, -3], "'{}'": []},
    "TEXT[]": {"""ARRAY['a,b', NULL, '', '"']""": ["a,b", None, "", '"']},
    "FLOAT8[]": {"'{0.1,8}'": [0.1, 8.0]},
    "BOOLEAN[]": {"'{t,f}'": [True, False]},
    "NUMERIC(10,2)[]": {"'{1.5}'": [Decimal("1.50")]},
    "TIMESTAMPTZ[]": {"""'{"2024-01-01 09:00+09"}'""": [datetime(2024, 1, 1, tzinfo=UTC)]},
    "UUID[]": {"'{43b23fc0-04ca-6ee9-a9b2-176311d59ff2}'": ["43b23fc0-04ca-6ee9-a9b2-176311d59ff2"]},
}
ROWS = 8  # the last is all nulls


def types_of(shop):
    """By column, its type and its values as {SQL: what the lake holds}. The names need quoting."""
    return {f"c {number}%": pair for number, pair in enumerate((MYSQL if shop.mysql else POSTGRES).items())}


def create(shop, table="kinds"):
    quote = "`" if shop.mysql else '"'
    if not shop.mysql:
        shop.run(
            "CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE TYPE size AS ENUM ('small', '大');"
            "CREATE DOMAIN price AS numeric(8,2)"
        )
    columns = ", ".join(f"{quote}{name}{quote} {type}" for name, (type, _) in types_of(shop).items())
    shop.run(f"CREATE TABLE {table} (id INT PRIMARY KEY, {columns})")


def insert(shop, first_id=0, table="kinds"):
    """Returns the rows as the lake should hold them."""
    statements, expected = ["SET sql_mode = ''"] if shop.mysql else [], []
    for number in range(ROWS):
        cells = {
            name: [*values.items(), *[("NULL", None)] * ROWS][number] for name, (_, values) in types_of(shop).items()
        }
        statements.append(
            f"INSERT INTO {table} VALUES ({first_id + number}, {', '.join(sql for sql, _ in cells.values())})"
        )
        expected.append({"id": first_id + number} | {name: value for name, (_, value) in cells.items()})
    shop.run(*statements)
    return expected
