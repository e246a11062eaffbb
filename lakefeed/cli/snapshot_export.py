"""`snapshot --from`, and its options."""

import re
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from rich.console import Console
from rich.text import Text

from lakefeed.cli.common import note
from lakefeed.config import Config, Table
from lakefeed.errors import UsageError
from lakefeed.exports import ExportOptions
from lakefeed.snapshot.export import load_export


def _option(help: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Reading an export", show_default=False, **settings)


Null = Annotated[str | None, _option("What stands for NULL in text columns, or `none`.", metavar="TEXT")]
Escapes = Annotated[bool | None, _option("Whether a backslash escapes the next character.")]
Quotes = Annotated[bool | None, _option('Whether " encloses values.')]
Delimiter = Annotated[str | None, _option("One character, \\t or \\x01.", metavar="CHAR")]
Timezone = Annotated[str | None, _option("The zone of instants that have no offset.", metavar="ZONE")]
DateOrder = Annotated[Literal["dmy", "mdy"] | None, _option("How to read 01/02/2025.")]
DecimalComma = Annotated[bool, _option("Numbers are written like 1.234,50.", "--decimal-comma")]
Binary = Annotated[Literal["raw", "hex", "base64", "number"] | None, _option("How binary and BIT values are written.")]
Encoding = Annotated[str, _option("If not UTF-8.", metavar="NAME")]
Columns = Annotated[str | None, _option("The columns of a file without a header.", metavar="A,B,C")]
IgnoreColumn = Annotated[list[str] | None, _option("Leave this column out; repeatable.", metavar="NAME")]
SkipLines = Annotated[int, _option("Lines above the header.", metavar="N", min=0)]


def unescaped(delimiter: str) -> str:
    if code := re.fullmatch(r"\\(?:x|u00)([0-7][0-9a-fA-F])", delimiter):
        return chr(int(code[1], 16))
    return "\t" if delimiter in ("\\t", "tab") else delimiter


def snapshot_from(
    config: Config, table: Table, path: Path, taken_at: str | None, shard: str | None, options: ExportOptions
) -> None:
    taken_ms = _moment(taken_at)
    with Console(stderr=True).status(Text(f"Reading {path}")) as status:

        def progress(rows: int) -> None:
            status.update(Text(f"{table.name}: {rows:,} rows"))

        rows = load_export(config, table, path, taken_ms, shard, options, note, progress)
    print(f"{table.name}: loaded {rows:,} rows. The next merge publishes them.")


def _moment(text: str | None) -> int:
    example = "such as --taken-at 2025-03-01T02:00:00Z or 2025-03-01T11:00+09:00."
    if text is None:
        raise UsageError("An export needs its place among the changes.", f"Say when it began, {example}")
    try:
        moment = datetime.fromisoformat(text.strip().replace(" UTC", "Z"))
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None or moment.year < 1971:
        raise UsageError(f"{text!r} is not a time with an offset.", f"Give one, {example}")
    return round(moment.timestamp() * 1_000_000) // 1000
