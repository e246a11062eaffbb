"""Progress through a table's rows: a bar on a terminal, and otherwise a log line now and then."""

import logging
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

_log = logging.getLogger(__name__)
_LOG_SECONDS = 15


class RowProgress:
    def __init__(self) -> None:
        console = Console(stderr=True)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.completed:,.0f} rows"),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._task: TaskID | None = None
        self._logged = time.monotonic()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def show(self, label: str, rows: int, expected: int) -> None:
        if self._task is None:
            self._task = self._bars.add_task(label)
        self._bars.update(self._task, description=label, completed=rows, total=max(rows, expected) or None)
        if self._bars.disable and time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            _log.info("%s: %s of about %s rows", label, f"{rows:,}", f"{max(rows, expected):,}")
