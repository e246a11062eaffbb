"""How a long read tells its caller how far it has come, and how the caller ends it early."""

import threading
from collections.abc import Callable

from lakefeed.errors import NotReady

# Called with a label such as the table's name, the rows done, and the rows expected in all (0 if not known).
OnProgress = Callable[[str, int, int], None]


def ignore_progress(label: str, rows: int, expected_rows: int) -> None:
    """The default for a caller that shows no progress."""


def stopped_early(table: str) -> NotReady:
    return NotReady(f"Stopped before the end of {table}.", "Run the command again.")


def require_not_stopped(stop: threading.Event | None, table: str) -> None:
    if stop and stop.is_set():
        raise stopped_early(table)
