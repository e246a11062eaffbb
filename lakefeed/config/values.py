"""The building blocks of the config: strict sections, durations, sizes and paths."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict, ValidationInfo

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d) ?"


class Section(BaseModel):
    """A part of the config. It refuses unknown keys, and its errors never quote a value, which may be a secret."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, coerce_numbers_to_str=True)


def parse_duration(value: Any) -> timedelta:
    if isinstance(value, timedelta):
        return value
    text = "0s" if value in (0, "0") else str(value).strip().lower()
    if not re.fullmatch(f"({_PART})+", text):
        raise ValueError("write a number and a unit, such as 30s, 5m, 2h or 7d")
    return timedelta(seconds=sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_PART, text)))


def beside_config(path: Path, info: ValidationInfo) -> Path:
    """A relative path counts from the config file's folder."""
    folder: Path = (info.context or {}).get("folder", Path())
    return (folder / path.expanduser()).resolve()


def section_or_switch(value: object) -> object:
    """Lets `true` stand for a section with its defaults, and `false` for no section."""
    return {"true": {}, "false": None}.get(str(value).lower(), value) if isinstance(value, str | bool) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_property(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


Duration = Annotated[timedelta, BeforeValidator(parse_duration)]
Size = ByteSize
LocalPath = Annotated[Path, AfterValidator(beside_config)]
Names = Annotated[list[str], BeforeValidator(_as_list)]
Properties = dict[str, Annotated[str, BeforeValidator(_as_property)]]
