"""The options of `snapshot`, in the two groups that its --help shows."""

from typing import Annotated, Any, Literal

import typer


def _scan(help: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Scanning the source", **settings)


def _export(help: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Reading an export", show_default=False, **settings)


Missing = Annotated[bool, _scan("Load every table and shard that has no history.", "--missing")]
Connections = Annotated[int, _scan("At most this many to each server.", metavar="N", min=1, max=64)]
Rate = Annotated[int, _scan("Rows a second from each server; 0 for no limit.", metavar="ROWS", min=0)]
ChunkRows = Annotated[int, _scan("The most rows in one query.", metavar="ROWS", min=1)]
Wait = Annotated[str, _scan("How long to wait for open transactions.", metavar="TIME")]
Restart = Annotated[bool, _scan("Begin anew instead of resuming.", "--restart")]

Null = Annotated[str | None, _export("What stands for NULL in text columns, or `none`.", metavar="TEXT")]
Escapes = Annotated[bool | None, _export("Whether a backslash escapes the next character.")]
Quotes = Annotated[bool | None, _export('Whether " encloses values.')]
Delimiter = Annotated[str | None, _export("One character, \\t or \\x01.", metavar="CHAR")]
Timezone = Annotated[str | None, _export("The zone of instants that have no offset.", metavar="ZONE")]
DateOrder = Annotated[Literal["dmy", "mdy"] | None, _export("How to read 01/02/2025.")]
DecimalComma = Annotated[bool, _export("Numbers are written like 1.234,50.", "--decimal-comma")]
Binary = Annotated[Literal["raw", "hex", "base64", "number"] | None, _export("How binary and BIT values are written.")]
Encoding = Annotated[str, _export("If not UTF-8.", metavar="NAME")]
Columns = Annotated[str | None, _export("The columns of a file without a header.", metavar="A,B,C")]
IgnoreColumn = Annotated[list[str] | None, _export("Leave this column out; repeatable.", metavar="NAME")]
SkipLines = Annotated[int, _export("Lines above the header.", metavar="N", min=0)]
