"""The failures that lakefeed explains, and the masking that keeps secrets out of them."""

import re

_secrets: set[str] = set()
_URL_PASSWORD = re.compile(r"(\w://[^/:@\s]*:)\S*@")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")  # delta-rs puts them in its messages
# A shorter value would match inside ordinary words and garble every message.
_SHORTEST_SECRET = 4


class LakefeedError(Exception):
    """A failure with a known cause. `fix` says what the operator does about it."""

    exit_status = 1

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.cause, self.fix = redact(cause), redact(fix)

    def __str__(self) -> str:
        return f"{self.cause} {self.fix}".strip()


class UsageError(LakefeedError):
    """A wrong call or config."""

    exit_status = 2


class NotReady(LakefeedError):
    """The same call will succeed once something else has happened."""

    exit_status = 75


class Unavailable(LakefeedError):
    """An outage of broker, registry, database or storage: worth retrying as it is."""


class StorageOutage(OSError):
    """S3 is down or refuses. It is an OSError, so that callers treat it as they do a failing disk."""


class TableStopped(LakefeedError):
    """One table cannot go on without its operator."""


class Conflict(LakefeedError):
    """Another writer got there first, so the work must start again from the stored state."""


def keep_secret(value: str) -> None:
    if len(value) >= _SHORTEST_SECRET:
        _secrets.add(value)


def redact(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _URL_PASSWORD.sub(r"\1***@", text)


def is_out_of_memory(error: BaseException) -> bool:
    """By its text, since Arrow passes DuckDB's failure on as an OSError."""
    return "Out of Memory Error" in str(error)


def explained(error: BaseException) -> LakefeedError:
    """Any exception as one line for an operator."""
    if isinstance(error, LakefeedError):
        return error
    detail = " ".join(_COLOUR.sub("", str(error)).split())[:600]
    if is_out_of_memory(error):  # DuckDB's advice names settings of its own
        return Unavailable(
            "The work needs more memory than it may use.", "For a merge, a query or `verify`, raise `merge.memory`."
        )
    return Unavailable(f"{type(error).__name__}: {detail}")
