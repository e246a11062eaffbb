"""Reads lakefeed.yaml, and says where it is wrong."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args
from urllib.parse import quote, unquote

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from lakefeed.config.model import Config
from lakefeed.config.targets import Masking
from lakefeed.errors import UsageError, keep_secret

_MAX_BYTES = 8 << 20
_MAX_VALUES = 500_000  # once aliases are expanded
_VARIABLE = re.compile(r"\$(\$?)\{(\w+)(?::-([^}]*))?\}")
_SECRET_KEY = re.compile(
    r"passw|passphrase|secret|token|jaas|webhook|key\.pem|keystore\.key|hmac|user\.info", re.IGNORECASE
)
# In these sections a key is the name of a column or a datacenter, so it marks no secret: `types: {reset_token: text}`.
_KEYED_BY_NAME = ("types", "renames", "backfill", "columns", "attributes", "replication")
_COMMENTED_KEY = re.compile(r"(?m)^[ \t]*#[ \t]*['\"]?([\w.$-]+)['\"]?:(?=\s|$)")
_ALIAS_OR_TAG = re.compile(r"(?:(?<=alias)|(?<=tag)|(?<=handle)) ['\"].*")  # may be a password that starts with * or !
_URL_PASSWORD = re.compile(r"\w+://[^/:@]*:(.*)@")

Place = tuple[str | int, ...]  # the keys and indexes that lead to a value


class _Loader(yaml.SafeLoader):
    """Keeps scalars as typed, so that `00:30`, `0123` and a column named `on` stay what they look like."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def load_config(path: Path, source_schemes: Collection[str] | None = None) -> Config:
    """`source_schemes` are those that the connectors can read. Without them, any is accepted until it is used."""
    with _explaining(path):
        data = read_file(path)
        return with_comments(parse_config(parse_yaml(data, path), path, source_schemes), data.decode(errors="replace"))


def read_file(path: Path) -> bytes:
    with _explaining(path):
        if path.stat().st_size > _MAX_BYTES:
            raise UsageError(f"{path} is larger than 8 MiB.", "Move shared settings to `defaults`.")
        return path.read_bytes()


def with_comments(config: Config, text: str) -> Config:
    """Notes the tables that the file's text has as comments, since those are left out on purpose."""
    names = frozenset(_COMMENTED_KEY.findall(text)).difference(config.tables)
    return config.model_copy(update={"init": config.init.model_copy(update={"commented_out": names})})


def parse_yaml(data: bytes, path: Path) -> Any:
    with _explaining(path):
        return yaml.load(data, _Loader)


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}.",
            "Name the config with --config, or write one with `lakefeed init`.",
        ) from None
    except yaml.MarkedYAMLError as error:  # its own text would quote the line, secrets and all
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(
            f"{path}, line {line}: {_ALIAS_OR_TAG.sub('', error.problem or '')}.",
            "Indent with spaces, and quote values that hold : { } or #, or start with * or !.",
        ) from None
    except yaml.YAMLError:
        raise UsageError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply.", "Look for an alias that holds itself.") from None


def parse_config(document: Any, path: Path, source_schemes: Collection[str] | None = None) -> Config:
    if not isinstance(document, dict):
        raise UsageError(f"{path} holds no settings.", "It needs `lake`, `kafka` and `tables`; try `lakefeed init`.")
    document = _Expansion(path).expand(document, ())
    defaults = document.pop("defaults", {})
    if not isinstance(defaults, dict):
        raise UsageError(f"{path}: defaults: must be a mapping of table settings.")
    own = document.get("tables")
    if isinstance(own, dict):
        document["tables"] = {name: _with_defaults(name, table or {}, defaults) for name, table in own.items()}
    try:
        config = Config.model_validate(document, context={"folder": path.parent, "source_schemes": source_schemes})
    except ValidationError as failure:
        problems = dict.fromkeys(_describe(error, own, defaults) for error in failure.errors())
        raise UsageError("\n".join(f"{path}: {problem}" for problem in list(problems)[:10])) from None
    for table in config.tables.values():
        if not table.topics and not table.source:
            raise UsageError(f"{path}: tables.{table.name}: has no `topics`.", "Name its Debezium topics.")
    return config


class _Expansion:
    """Replaces ${VAR}, leaves out empty top-level sections, and registers each secret so that messages mask it."""

    def __init__(self, path: Path) -> None:
        self._path, self._values = path, 0

    def expand(self, value: Any, place: Place) -> Any:
        self._values += 1
        if self._values > _MAX_VALUES:
            raise UsageError(f"{self._path} holds more than {_MAX_VALUES:,} values.", "Look for nested aliases.")
        if isinstance(value, dict):
            given = {key: item for key, item in value.items() if place or item is not None}
            return {str(key): self.expand(item, (*place, str(key))) for key, item in given.items()}
        if isinstance(value, list):
            return [self.expand(item, (*place, index)) for index, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        text = _VARIABLE.sub(lambda match: self._lookup(match, place), value)
        if _holds_a_secret(place) and text.lower() not in ("true", "false"):
            keep_secret(text)
        if password := _URL_PASSWORD.match(text):
            keep_secret(password[1])
            keep_secret(unquote(password[1]))
        return text

    def _lookup(self, match: re.Match[str], place: Place) -> str:
        escaped, name, fallback = match.groups()
        if escaped:
            return match[0][1:]
        value = os.environ.get(name, fallback)
        if value is None:
            raise UsageError(
                f"{self._path}: {_dotted(place)}: the variable {name} is not set.",
                f"Export it, or write ${{{name}:-a default}}.",
            )
        password = _URL_PASSWORD.match(match.string)
        # A password may hold @ or /, which would end it early in a URL.
        return quote(value, safe="") if password and password.start(1) <= match.start() < password.end(1) else value


def _holds_a_secret(place: Place) -> bool:
    *sections, key = place
    return bool(_SECRET_KEY.search(str(key))) and not (sections and sections[-1] in _KEYED_BY_NAME)


def _with_defaults(name: str, table: Any, defaults: dict[str, Any]) -> Any:
    if not isinstance(table, dict):
        return table
    merged = defaults | table
    for key in defaults.keys() & table.keys():
        if isinstance(defaults[key], dict) and isinstance(table[key], dict):
            merged[key] = defaults[key] | table[key]
    if defaults.get("mask") and "mask" in table:
        merged["mask"] = _both_masks(_with_table_name(defaults["mask"], name), _with_table_name(table["mask"], name))
    return {key: _with_table_name(value, name) for key, value in merged.items() if value is not None} | {"name": name}


def _both_masks(shared: Any, own: Any) -> Any:
    """A table's mask adds to that of `defaults`: nothing that a table says or omits puts a column in the clear."""
    masks = []
    for given in (shared or {}, own or {}):
        mask = {part: value for part, value in given.items() if value is not None} if isinstance(given, dict) else given
        try:
            masks.append(Masking.model_validate(mask))
        except ValidationError:
            return mask  # The validation of the whole config then says what is wrong with it.
    dropped = {name.lower(): name for mask in masks for name in mask.drop}
    hashed = {rule.column.lower(): rule for mask in masks for rule in mask.hash}
    return Masking(
        drop=list(dropped.values()),
        hash=[rule for name, rule in hashed.items() if name not in dropped],
        optional=list(dict.fromkeys(name for mask in masks for name in mask.optional)),
    )


def _with_table_name(value: Any, name: str) -> Any:
    if isinstance(value, dict):
        return {key: _with_table_name(item, name) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_table_name(item, name) for item in value]
    return value.replace("{table}", name) if isinstance(value, str) else value


def _dotted(place: Place) -> str:
    return ".".join(map(str, place))


def _describe(error: ErrorDetails, tables: Any, defaults: dict[str, Any]) -> str:
    """One line for one of pydantic's errors. A value that came from `defaults` is blamed on that section."""
    place = error["loc"]
    shown = place
    if place[0] == "tables" and len(place) > 2 and place[2] in defaults and place[2] not in (tables[place[1]] or {}):
        shown = ("defaults", *place[2:])
    if error["type"] == "missing":
        return f"{_dotted(shown)}: is missing. Add it."
    if error["type"] == "extra_forbidden":
        known = [key for key in _keys_at(place[:-1]) if key not in ("name", "commented_out")]
        meant = get_close_matches(str(place[-1]), known, 1)
        hint = f"Did you mean {meant[0]}?" if meant else f"Known here: {', '.join(known)}."
        return f"{_dotted(shown)}: unknown key. {hint}"
    message = re.sub(r" or instance of \w+", "", error["msg"].removeprefix("Value error, "))
    return f"{_dotted(shown)}: {message}{'' if message.endswith('?') else '.'}"


def _keys_at(place: Place) -> list[str]:
    model: type[BaseModel] = Config
    for part in place:
        if field := model.model_fields.get(str(part)):
            model = _model_in(field.annotation) or model
    keys = [field.alias or name for name, field in model.model_fields.items()]
    return [*keys, "defaults"] if model is Config else keys


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
