"""What the commands share: options, output, and how they end."""

import signal
import sys
import threading
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from datetime import date
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from lakefeed.config import Config, load_config
from lakefeed.errors import LakefeedError, NotReady, UsageError, redact

config_path: ContextVar[Path] = ContextVar("config_path", default=Path("lakefeed.yaml"))

Tables = Annotated[list[str] | None, typer.Option("--table", "-t", metavar="NAME", help="Only this table; repeatable.")]
AsJson = Annotated[bool, typer.Option("--json", help="Report as JSON.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
Listen = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Serve metrics, probes and the status page; loopback by default."),
]


def read_config() -> Config:
    return load_config(config_path.get())


def parse_day(text: str, zone: str) -> date:
    from datetime import timedelta

    from lakefeed import clock

    try:
        return clock.day_of(clock.now_ms(), zone) - timedelta(1) if text == "yesterday" else date.fromisoformat(text)
    except ValueError:
        raise UsageError(f"{text!r} is not a day.", "Write it as 2026-01-31, or `yesterday`.") from None


def print_json(document: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(document)).decode())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*(Text(_printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def _printable(cell: object) -> str:
    text = "" if cell is None else str(cell)
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def note(text: str) -> None:
    print(redact(text), file=sys.stderr)


def exit_for(errors: Sequence[LakefeedError]) -> None:
    """After all tables have had their turn. A failure outweighs a wait, which a scheduler would retry."""
    failures = [error for error in errors if not isinstance(error, NotReady)] or errors
    if failures:
        raise typer.Exit(max(error.exit_status for error in failures))


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    try:
        agreed = typer.confirm(question, err=True)
    except typer.Abort:
        raise UsageError("Nothing was changed, since there was no answer.", "Confirm with --yes.") from None
    if not agreed:
        raise LakefeedError("Nothing was changed.")


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop
