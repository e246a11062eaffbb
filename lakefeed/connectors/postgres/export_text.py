"""The types whose text in a PostgreSQL export differs from Debezium's."""

import json
import re
from datetime import UTC, datetime

from lakefeed.connectors.export_text import cell_by_cell

_INTERVAL = re.compile(
    rb"(?:([-+]?\d+) years? ?)?(?:([-+]?\d+) mons? ?)?(?:([-+]?\d+) days? ?)?(?:([-+]?)(\d+):(\d\d):([\d.]+))?"
)
_HSTORE_PAIR = re.compile(r'(?s)"((?:[^"\\]|\\.)*+)"=>(?:NULL|"((?:[^"\\]|\\.)*+)")(?:, |\Z)')


def _iso_interval(cell: bytes) -> str:
    if cell.startswith(b"P") and b"DT" in cell:
        return cell.decode()
    if not cell or not (match := _INTERVAL.fullmatch(cell)):
        raise ValueError("not in IntervalStyle postgres")
    years, months, days, sign, hours, minutes, seconds = match.groups(b"0")
    factor = -1 if sign == b"-" else 1
    rest = f"{factor * float(seconds) + 0.0:.6f}".rstrip("0").rstrip(".")  # Adding 0.0 turns -0.0 into 0.0.
    return f"P{int(years)}Y{int(months)}M{int(days)}DT{factor * int(hours)}H{factor * int(minutes)}M{rest}S"


def _time_in_utc(cell: bytes) -> str:
    moment = datetime.fromisoformat("2000-01-02 " + cell.decode())
    if moment.tzinfo is None:
        raise ValueError("no offset")
    return f"{moment.astimezone(UTC):%H:%M:%S.%f}".rstrip("0").rstrip(".") + "Z"


def _hstore_as_json(cell: bytes) -> str:
    text, position, pairs = cell.decode(), 0, {}
    while not text.startswith("{") and position < len(text):
        if not (match := _HSTORE_PAIR.match(text, position)):
            raise ValueError("not an hstore")
        key, value = (part and re.sub(r"(?s)\\(.)", r"\1", part) for part in match.groups())
        pairs[key], position = value, match.end()
    return json.dumps(json.loads(text) if text.startswith("{") else pairs, ensure_ascii=False, separators=(",", ":"))


RESPELLINGS = {
    "interval": cell_by_cell(_iso_interval),
    "timetz": cell_by_cell(_time_in_utc),
    "hstore": cell_by_cell(_hstore_as_json),
}
