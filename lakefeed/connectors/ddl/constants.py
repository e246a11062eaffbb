"""The value of a constant that a column's DEFAULT holds."""

import re

from msgspec.structs import replace

from lakefeed.connectors.ddl.sqltext import Tokens, bracketed, find, split_commas, starts, without
from lakefeed.model.literals import Plain, bits_value, plain_value
from lakefeed.model.types import DATE_KINDS, Column, Type

_MOST_WRAPPERS = 8


def constant_value(tokens: Tokens, column: Column) -> Plain:
    """Raises ValueError if the tokens are anything but one constant that fits the column."""
    type, tokens = column.type, _unwrapped(tokens)
    if starts(tokens, "ARRAY [") and type.item and tokens[-1].keyword == "]":
        return [constant_value(item, replace(column, type=type.item)) for item in split_commas(tokens[2:-1])]
    sign = "-" if starts(tokens, "-") else ""
    (token,) = without(tokens, "-", "+")
    if token.keyword == "NULL":
        return None
    if token.keyword in ("TRUE", "FALSE"):
        return plain_value(str(int(token.keyword == "TRUE")), type)
    if token.kind == "bits":
        digits, in_hex = token.value[2:].strip("'") or "0", "x" in token.value[:2].lower()
        if type.kind == "text":
            raise ValueError("bytes in an unknown character set")
        if type == Type("binary") and in_hex:
            return bytes.fromhex(token.value[2:].strip("'")).hex()
        number = int(digits, 16 if in_hex else 2)
        return bits_value(number, type).hex() if type.kind == "binary" else plain_value(str(number), type)
    if token.kind == "number" and type.kind == "binary" and type.precision:
        return bits_value(int(token.value), type).hex()
    if token.kind == "number" and token.value == "0" and type.kind in DATE_KINDS:
        return None
    if token.kind not in ("text", "number") or (token.kind == "number" and column.declared in ("enum", "set")):
        raise ValueError("not a constant")
    text = sign + token.value
    return plain_value(re.sub("[$,]", "", text) if column.declared == "money" else text, type)


def _unwrapped(tokens: Tokens) -> Tokens:
    """Without the casts, brackets and character set that databases put around a constant."""
    for _ in range(_MOST_WRAPPERS):
        if (cast := find(tokens, "::")) is not None:
            rest = tokens[cast:]
            if any(token.kind == "text" or token.keyword in tuple("+-*/|%^<>=") for token in rest):
                break
            tokens = tokens[:cast]
        elif starts(tokens, "(") and not bracketed(tokens)[1]:
            tokens = bracketed(tokens)[0]
        elif len(tokens) == 2 and tokens[0].keyword.startswith("_"):
            tokens = tokens[1:]
    return tokens
