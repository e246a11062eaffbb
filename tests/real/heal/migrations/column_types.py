"""The column types that the application uses, with values for each, and the changes between them."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

WORDS = ["ash", "Birch", "cedar ", "Élm", "fir", "it''s", "東京", ""]


@dataclass(eq=False)
class Type:
    postgres: str
    mysql: str | None  # None if MySQL has no such type
    value: Callable[[Random], str]  # a literal that both databases read
    takes_default: bool = True
    labels: list[str] = field(default_factory=list)  # of an enum


def enum(name, labels):
    listed = ", ".join(f"'{label}'" for label in labels)
    return Type(name, f"ENUM({listed})", lambda chance: f"'{chance.choice(labels)}'", labels=labels)


def _whole(low, high):
    return lambda chance: str(chance.randint(low, high))


def _fraction(scale):
    return lambda chance: f"{chance.randint(-99, 999)}.{chance.randrange(10**scale):0{scale}}"


def _words(chance):
    return f"'{chance.choice(WORDS)}{chance.choice(WORDS)}'"


def _day(chance):
    return f"{chance.randint(1971, 2036)}-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}"


def _clock(chance):
    return f"{chance.randrange(24):02}:{chance.randrange(60):02}:{chance.randrange(60):02}.{chance.randrange(10**6):06}"


def _moment(chance):
    return f"'{_day(chance)} {_clock(chance)}'"


def _document(chance):
    return f"""'{{"n": {chance.randrange(99)}, "tags": ["a", null], "by": {{"name": "{chance.choice(WORDS)}"}}}}'"""


def _array(item):
    return lambda chance: "'{" + ",".join(item(chance) for _ in range(chance.randrange(4))) + "}'"


SMALLINT = Type("SMALLINT", "SMALLINT", _whole(-999, 999))
INT = Type("INT", "INT", _whole(-99_999, 99_999))
BIGINT = Type("BIGINT", "BIGINT", _whole(-(2**60), 2**60))
UNSIGNED = Type("NUMERIC(20)", "BIGINT UNSIGNED", _whole(0, 2**64 - 1))
MONEY = Type("NUMERIC(8,2)", "DECIMAL(8,2)", _fraction(2))
FINE_MONEY = Type("NUMERIC(14,4)", "DECIMAL(14,4)", _fraction(4))
NUMERIC = Type("NUMERIC", None, lambda chance: _fraction(chance.randint(1, 5))(chance))
DOUBLE = Type("DOUBLE PRECISION", "DOUBLE", _fraction(3))
BOOLEAN = Type("BOOLEAN", "TINYINT(1)", lambda chance: chance.choice(["TRUE", "FALSE"]))
STRING = Type("VARCHAR(40)", "VARCHAR(40)", _words)
LONG_STRING = Type("VARCHAR(255)", "VARCHAR(255)", _words)
TEXT = Type("TEXT", "TEXT", _words, takes_default=False)
BINARY = Type("BYTEA", "BLOB", _words, takes_default=False)
JSON = Type("JSON", "JSON", _document, takes_default=False)
JSONB = Type("JSONB", None, _document)
UUID = Type("UUID", "CHAR(36)", lambda chance: f"'{uuid.UUID(int=chance.getrandbits(128))}'")
DATE = Type("DATE", "DATE", lambda chance: f"'{_day(chance)}'")
TIME = Type("TIME(6)", "TIME(6)", lambda chance: f"'{_clock(chance)}'")
SECONDS = Type("TIMESTAMP(0)", "DATETIME", _moment)
DATETIME = Type("TIMESTAMP(6)", "DATETIME(6)", _moment)
INSTANT = Type("TIMESTAMPTZ", "TIMESTAMP(6)", _moment)
INTEGERS = Type("INT[]", None, _array(_whole(0, 99)))
FLOATS = Type("FLOAT8[]", None, _array(_fraction(2)))

ALL = [SMALLINT, INT, BIGINT, UNSIGNED, MONEY, FINE_MONEY, NUMERIC, DOUBLE, BOOLEAN, STRING, LONG_STRING, TEXT, BINARY]
ALL += [JSON, JSONB, UUID, DATE, TIME, SECONDS, DATETIME, INSTANT, INTEGERS, FLOATS]

# Changes that keep every value.
WIDER = {
    SMALLINT: [INT],
    INT: [BIGINT],
    MONEY: [FINE_MONEY, NUMERIC],
    STRING: [LONG_STRING, TEXT],
    LONG_STRING: [TEXT],
    SECONDS: [DATETIME],
}
# Changes that round the values, or make another kind of value of them.
CONVERTED = {
    SMALLINT: [MONEY],
    INT: [STRING, DOUBLE, FINE_MONEY],
    BIGINT: [STRING],
    MONEY: [INT, DOUBLE, STRING],
    FINE_MONEY: [MONEY],
    NUMERIC: [MONEY],
    DOUBLE: [FINE_MONEY],
    BOOLEAN: [INT],
    JSON: [JSONB, TEXT],
    UUID: [STRING],
    DATE: [DATETIME],
    DATETIME: [SECONDS, INSTANT, DATE],
    INSTANT: [DATETIME],
}
