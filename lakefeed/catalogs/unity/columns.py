"""A Delta table's columns, in the two forms that Unity's APIs take. A field is a column as the Delta log spells it."""

import json
import re
from typing import Any

Json = dict[str, Any]

_SQL_NAMES = {"byte": "tinyint", "short": "smallint", "integer": "int", "long": "bigint"}
_DELTA_API_KEYS = {
    "elementType": "element-type",
    "containsNull": "contains-null",
    "keyType": "key-type",
    "valueType": "value-type",
    "valueContainsNull": "value-contains-null",
}


def for_new_table(fields: list[Json]) -> list[Json]:
    """As Spark would write them. Databricks accepts other spellings, and then cannot read the table."""
    return [_column(field, position) for position, field in enumerate(fields)]


def for_update(fields: list[Json], stored: Json) -> Json:
    """A column keeps the comment and the metadata that it has in the `stored` entry."""
    added = {}
    for column in stored.get("columns") or []:
        comment = {"comment": column["comment"]} if column.get("comment") else {}
        added[column["name"].lower()] = (_field_of(column).get("metadata") or {}) | comment
    kept = [field | {"metadata": added.get(field["name"].lower(), {}) | field["metadata"]} for field in fields]
    return dict(_for_delta_api({"type": "struct", "fields": kept}))


def has_columns(stored: Json, fields: list[Json]) -> bool:
    """The order counts too, since some readers match the entry's columns with the log's by position."""
    columns = sorted(stored.get("columns") or [], key=lambda column: column.get("position") or 0)
    present = [(column["name"], _sql_type(_field_of(column).get("type", ""))) for column in columns]
    return present == [(field["name"], _sql_type(field["type"])) for field in fields]


def _field_of(column: Json) -> Json:
    return dict(json.loads(column.get("type_json") or "{}"))


def _column(field: Json, position: int) -> Json:
    type = field["type"]
    kind, *digits = re.findall(r"\w+", type) if isinstance(type, str) else [type["type"]]
    precision, scale = map(int, digits or (0, 0))
    return {
        "name": field["name"],
        "position": position,
        "nullable": field["nullable"],
        "type_name": "INT" if kind == "integer" else kind.upper(),
        "type_text": _sql_type(type),
        "type_json": json.dumps(field, separators=(",", ":")),
        "type_precision": precision,
        "type_scale": scale,
    }


def _sql_type(type: str | Json) -> str:
    if isinstance(type, str):
        return _SQL_NAMES.get(type, type)
    if type["type"] == "array":
        return f"array<{_sql_type(type['elementType'])}>"
    if type["type"] == "map":
        return f"map<{_sql_type(type['keyType'])},{_sql_type(type['valueType'])}>"
    members = (f"{member['name']}:{_sql_type(member['type'])}" for member in type["fields"])
    return f"struct<{','.join(members)}>"


def _for_delta_api(part: Any) -> Any:
    if isinstance(part, list):
        return [_for_delta_api(member) for member in part]
    if isinstance(part, dict):
        return {
            _DELTA_API_KEYS.get(key, key): value if key == "metadata" else _for_delta_api(value)
            for key, value in part.items()
        }
    return part
