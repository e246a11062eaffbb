"""Tells a delete's whole old row from what PostgreSQL sends without REPLICA IDENTITY FULL.

There only the key is real. Debezium fills each other column with null, its default, or an empty value of its type.
"""

import re
from typing import Any

from lakefeed.debezium.decoding.keys import same_value
from lakefeed.debezium.schemas import Schema

# JSON for nothing, zero in any notation, the epoch, an empty interval, and any nested value.
EMPTY = r'(?s)null|false|[-0.]+|"[-+0.:Z]*"|"A+=*"|"1970-01-01.*|"P0Y.*|"(\[\]|\{\})"|[\[{].*'
_EMPTY = re.compile(EMPTY.encode())


def real_columns(before: dict[str, Any], schema: Schema, message_key: tuple[str, ...]) -> list[str]:
    """The columns beside the key whose values do not look filled in. Without a schema, a default looks real."""
    defaults = {column.name: (column.default or "").encode() for column in schema.columns}
    ignored = {*message_key, *schema.masked, *dict(schema.hidden)}  # The hash of an empty value is not empty.
    return [
        name
        for name, value in before.items()
        if not (name in ignored or _EMPTY.fullmatch(bytes(value)) or same_value(value, defaults.get(name, b"")))
    ]
