"""The report of a call that works on several tables, and the error that it raises."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event
from typing import Generic, TypeVar

from lakefeed.config import Table
from lakefeed.errors import Conflict, LakefeedError, NotReady, TableStopped, Unavailable, UsageError, explained

_log = logging.getLogger(__name__)
_EXPORTED_ERRORS = (UsageError, NotReady, TableStopped, Unavailable, Conflict, LakefeedError)

Result = TypeVar("Result")
# Called now and then, from any thread, with a label, the rows done, and the rows expected or 0.
ProgressCallback = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Failure:
    """Why one table did not succeed. For `check`, `table` may also name a connector or a part of the config."""

    table: str
    error: LakefeedError
    target: str | None = None  # if the failure concerns one of the table's replication targets

    @property
    def subject(self) -> str:
        return f"{self.table} to {self.target}" if self.target else self.table

    def __str__(self) -> str:
        return f"{self.subject}: {self.error}"


@dataclass
class Report(Generic[Result]):
    """What a call did, and for which tables it failed."""

    results: list[Result] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was passed over or assumed

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def worst_failure(self) -> Failure | None:
        """One that needs a person outweighs one that passes by itself, which a scheduler would only retry."""

        def severity(failure: Failure) -> tuple[bool, int, bool]:
            error = failure.error
            return not isinstance(error, NotReady), error.exit_status, not isinstance(error, Unavailable | Conflict)

        return max(self.failures, key=severity, default=None)

    def raise_for_failures(self) -> None:
        """Raises the worst failure, with its table's name. The other failures are the exception's notes."""
        if (worst := self.worst_failure) is None:
            return
        kind = next(kind for kind in _EXPORTED_ERRORS if isinstance(worst.error, kind))
        error = kind(f"{worst.subject}: {worst.error.cause}", worst.error.fix)
        for other in self.failures:
            if other is not worst:
                error.add_note(str(other))
        raise error


def for_each_table(
    tables: Iterable[Table], work: Callable[[Table], Result], stop: Event | None = None
) -> Report[Result]:
    by_name = {table.name: table for table in tables}
    return for_each_name(by_name, lambda name: work(by_name[name]), stop)


def for_each_name(names: Iterable[str], work: Callable[[str], Result], stop: Event | None = None) -> Report[Result]:
    """One table's failure does not keep the others from their turn."""
    report: Report[Result] = Report()
    for name in names:
        try:
            if stop and stop.is_set():
                raise stopped_early()
            with explaining_errors():
                report.results.append(work(name))
        except LakefeedError as error:
            report.failures.append(Failure(name, error))
    return report


def stopped_early() -> NotReady:
    return NotReady("Stopped before its turn.", "Run it again.")


@contextmanager
def explaining_errors() -> Iterator[None]:
    """Turns a library's exception into a LakefeedError. The original is not chained, as it may quote a secret."""
    try:
        yield
    except LakefeedError:
        raise
    except Exception as error:
        _log.debug("failed", exc_info=True)
        raise explained(error) from None
