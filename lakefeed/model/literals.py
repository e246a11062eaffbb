"""One value, from the text that a database prints for it to the "plain" wire form. Bad text raises ValueError."""

import re
from datetime import UTC, date, datetime
from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation

from lakefeed.model.types import FIRST_MOMENT, LAST_MOMENT, Type

Plain = None | bool | int | str | list["Plain"]

TRUE, FALSE = ("t", "true", "1", "y", "yes", "on"), ("f", "false", "0", "n", "no", "off")
ZERO_DATE = r"^(0000-\d\d-\d\d|\d{4}-00-\d\d|\d{4}-\d\d-00)"
_INFINITE = {"-infinity": FIRST_MOMENT, "infinity": LAST_MOMENT}
_CLOCK = re.compile(r"(-?)(\d{1,3}):([0-5]\d)(?::([0-5]\d)(?:\.(\d{1,6})0*)?)?")
_ARRAY_ITEM = re.compile(r'\s*+(?:"((?:[^"\\]++|\\.)*+)"\s*+|([^",{}]++))(?:,|\Z)', re.DOTALL)
_LONGEST_NUMBER = 150_000  # PostgreSQL's own limit is just below


def plain_value(text: str, type: Type) -> Plain:
    match type.kind:
        case "text":
            return text
        case "array":
            return [None if item is None else plain_value(item, type.element) for item in array_items(text)]
        case "boolean":
            if text.lower() not in TRUE + FALSE:
                raise ValueError("not true or false")
            return text.lower() in TRUE
        case "int8" | "int16" | "int32" | "int64":
            return int(exact_number(text, 0))
        case "uint64":
            return exact_number(text, 0)
        case "decimal" | "numeric":
            return exact_number(text, type.scale)
        case "float" | "double":
            return repr(float(text))
        case "time":
            return clock_micros(text)
        case "binary" if type.precision:
            return bits_value(int(text, 2), type).hex()
        case "binary":
            return (bytes.fromhex(text[2:]) if text.startswith("\\x") else text.encode()).hex()
    return _moment(text, type)


def exact_number(text: str, scale: int | None) -> str:
    """Digits without an exponent, padded to the scale if there is one, and never rounded."""
    try:
        number = Decimal(text)
        if not number.is_finite():
            return str(number)
        if abs(number.adjusted()) > _LONGEST_NUMBER:
            raise ValueError("too many digits")
        if scale is not None:
            exact = Context(prec=2 * _LONGEST_NUMBER, traps=[Inexact, InvalidOperation])
            number = number.quantize(Decimal(1).scaleb(-scale), context=exact)
    except DecimalException:
        raise ValueError("not a number that fits") from None
    return format(number or number.copy_abs(), "f")


def clock_micros(text: str) -> int:
    if not (match := _CLOCK.fullmatch(text)):
        raise ValueError("not a time")
    sign, hours, minutes, seconds, fraction = match.groups("0")
    micros = ((int(hours) * 60 + int(minutes)) * 60 + int(seconds)) * 1_000_000 + int(fraction.ljust(6, "0"))
    return -micros if sign else micros


def bits_value(number: int, type: Type) -> bytes:
    bits = type.precision or 1
    if number < 0 or number.bit_length() > bits:
        raise ValueError(f"more than {bits} bits")
    return number.to_bytes((bits + 7) // 8)


def array_items(text: str) -> list[str | None]:
    """The items of PostgreSQL's {a,"b c",NULL}."""
    text = re.sub(r"^\[-?\d+:-?\d+\]=", "", text)
    if text[:1] + text[-1:] != "{}":
        raise ValueError("not an array")
    body, position = text[1:-1], 0
    items: list[str | None] = []
    while position < len(body):
        if not (match := _ARRAY_ITEM.match(body, position)):
            raise ValueError("not an array of one dimension")
        position = match.end()
        if match[1] is not None:
            items.append(re.sub(r"(?s)\\(.)", r"\1", match[1]))
        else:
            items.append(None if match[2].strip().upper() == "NULL" else match[2].strip())
    return items


def _moment(text: str, type: Type) -> str | None:
    if re.match(ZERO_DATE, text):
        return None
    if end := _INFINITE.get(text.lower()):
        if type.kind == "date":
            return end[:10]
        return f"{end}+00:00" if type.kind == "instant" else end
    moment = datetime.fromisoformat(text)
    if (moment.tzinfo is not None) != (type.kind == "instant"):
        raise ValueError("an instant needs an offset, and a local time takes none")
    if type.kind == "date":
        return date.isoformat(moment)
    try:
        return (moment.astimezone(UTC) if moment.tzinfo else moment).isoformat(" ")
    except OverflowError:
        raise ValueError("outside the years 1 to 9999") from None
