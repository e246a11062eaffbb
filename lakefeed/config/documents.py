"""Settings that name a member of a MongoDB document: its path, and the typed column that is made of it."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from lakefeed.config.values import Section
from lakefeed.model.digits import MAX_DIGITS

_NAME = r'"(?:[^"]|"")*"|[^."\[\]*]+'
_TYPES = ("text", "boolean", "int32", "int64", "double", "instant", "date", "binary", "objectid", "uuid", "json")
_ALIASES = {"string": "text", "bool": "boolean", "int": "int32", "integer": "int32"}
_ALIASES |= {"long": "int64", "bigint": "int64", "timestamptz": "instant", "bytea": "binary"}


def names_in(path: str) -> tuple[str, ...]:
    """The names that a path has between its dots. Raises ValueError if it is no path."""
    names = re.findall(_NAME, path)
    if not names or ".".join(names) != path or "$" in names or "\0" in path:
        raise ValueError(
            f"{path!r} is not a path; write it like customer.email or items.0.sku, with a name that has any of "
            '. " [ ] * in double quotes, and its own quotes doubled'
        )
    return tuple(name[1:-1].replace('""', '"') if name.startswith('"') else name for name in names)


class TypedColumn(Section):
    path: str = Field(max_length=4096)
    type: str

    @field_validator("path")
    @classmethod
    def _is_path(cls, path: str) -> str:
        names_in(path)
        return path

    @field_validator("type")
    @classmethod
    def _known_type(cls, given: str) -> str:
        type = given.lower().replace(" ", "")
        if decimal := re.fullmatch(r"(?:decimal|numeric)\(([0-9]{1,2}),([0-9]{1,2})\)", type):
            precision, scale = map(int, decimal.groups())
            if max(scale, 1) <= precision <= MAX_DIGITS:
                return f"decimal({precision},{scale})"
        if (type := _ALIASES.get(type, type)) not in _TYPES:
            raise ValueError(f"give {', '.join(_TYPES)} or 'decimal(12,2)', in quotes and of up to {MAX_DIGITS} digits")
        return type


def _by_column_name(given: Any) -> Any:
    """Spells out `PATH: TYPE`, whose column is named after the path."""
    if not isinstance(given, dict):
        raise ValueError("give each path with its type, as in {customer.email: text}; `transform` chooses columns")
    columns: dict[str, Any] = {}
    for key, column in given.items():
        if column is None:  # It takes back one of `defaults`.
            continue
        name = key
        if isinstance(column, str):
            name, column = "_".join(re.findall(r"\w+", " ".join(names_in(key)))).lstrip("_"), {"type": column}
        if not name or name.startswith("_") or name.lower() in ("document", *map(str.lower, columns)):
            raise ValueError(f"{key} needs another name for its column; write NAME: {{path: PATH, type: TYPE}}")
        columns[name] = {"path": key} | column if isinstance(column, dict) else column
    return columns


TypedColumns = Annotated[dict[str, TypedColumn], BeforeValidator(_by_column_name)]
