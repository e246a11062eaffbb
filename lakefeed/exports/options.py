"""What a user can say about an export, and how its faults are reported."""

import codecs
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import pyarrow as pa

from lakefeed.errors import LakefeedError, UsageError
from lakefeed.model.types import Column

NO_NULL = "none"  # as `null`: no text stands for NULL


def _as_written(cells: pa.Array, column: Column) -> pa.Array:
    return cells


@dataclass(frozen=True)
class ExportOptions:
    """What is None is worked out from the files, where they leave no doubt."""

    delimiter: str | None = None
    quotes: bool | None = None
    escapes: bool | None = None
    null: str | None = None
    encoding: str = "utf-8"
    columns: tuple[str, ...] = ()
    ignore_columns: tuple[str, ...] = ()
    skip_lines: int = 0
    timezone: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    decimal_comma: bool = False
    binary: Literal["raw", "hex", "base64", "number"] | None = None
    # The loader sets these two, from the table's connector and its history. The first spells a column's cells as
    # events spell them. The second has the present name of each renamed column, or None for a dropped one.
    as_streamed: Callable[[pa.Array, Column], pa.Array] = field(default=_as_written, repr=False)
    renames: Mapping[str, str | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in '"\\\r\n'):
            raise UsageError("--delimiter takes one ASCII character.", "Write a tab as \\t, and Ctrl-A as \\x01.")
        try:
            b"\0\0\0\0".decode(self.encoding)
        except (LookupError, ValueError):
            raise UsageError(f"{self.encoding!r} is not an encoding.", "Try cp1252, gb18030 or utf-16.") from None
        try:
            ZoneInfo(self.timezone or "UTC")
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise UsageError(f"{self.timezone!r} is not a time zone.", "Give one such as UTC or Asia/Tokyo.") from None

    @property
    def recoded(self) -> bool:
        """True if the files must be converted to UTF-8."""
        return codecs.lookup(self.encoding).name not in ("utf-8", "utf-8-sig")


class ExportError(LakefeedError):
    """The export is damaged, or can be read in more than one way."""


class BadValue(ValueError):
    """A fault in a column's values. Whoever catches it knows the file and finds the line."""

    def __init__(self, cause: str, fix: str) -> None:
        self.cause, self.fix = cause, fix


def shown(value: object) -> str:
    """A value as an error quotes it."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return repr(text if len(text) <= 60 else text[:60] + "…")
