"""The failures that lakefeed explains, and the masking that keeps secrets out of them."""

import errno
import re

from lakefeed.remedies import Remedy

_secrets: set[str] = set()
_URL_PASSWORD = re.compile(r"(\w://[^/:@\s]*:)\S*@")
_SAS_SIGNATURE = re.compile(r"(\bsig=)[\w%+/=]+")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")  # delta-rs puts them in its messages
# A shorter value would match inside ordinary words and garble every message.
_SHORTEST_SECRET = 4
# Failures that can go away: a full or failing disk, the network, or too few file handles or memory.
_TRANSIENT_ERRNOS = {
    *(errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.ESTALE, errno.EBUSY, errno.EAGAIN, errno.EINTR),
    *(errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.EMFILE, errno.ENFILE, errno.ENOMEM),
}
# Arrow, delta-rs and DuckDB report a failure of storage in the same classes as a damaged file, so the text decides.
_STORAGE_CLASSES = {"OSError", "DeltaError", "IOException"}
_STORAGE_FAILURE = re.compile(
    r"AWS Error|Generic (S3|GCS|MicrosoftAzure) error|HTTP|os error \d+|[Oo]bject ?[Ss]tore"
    r"|No such file|No files found|No space left|quota exceeded|File too large|Input/output error"
)
# DuckDB passes on a failure of an object store as the text of a traceback.
_FAILED_READ = re.compile(
    r"Traceback \(most recent.*^(?:\w+\.)*((?:StorageOutage|FileNotFoundError): [^\n]*)", re.S | re.M
)
# lakefeed's own detail starts with the column's name, and quotes no value.
_ENGINE_DETAIL = re.compile(
    r"(does not fit its column|fails on a row): (?!'[^']+' has ).*?(?= If `ddl` or | Make its `add` | Check |$)", re.S
)
_FOREIGN_DETAIL = re.compile(
    r"^(?!\w+: \[Errno|PermissionError|FileNotFoundError|StorageOutage)([A-Z]\w+[a-z][A-Z]\w+|\w+Error): .*", re.S
)


class LakefeedError(Exception):
    """A failure with a known cause. `fix` says what the operator does about it, and `remedy` what `heal` does."""

    exit_status = 1

    def __init__(self, cause: str, fix: str = "", *, remedy: Remedy | None = None) -> None:
        self.cause, self.fix, self.remedy = redact(cause), redact(fix), remedy
        super().__init__(self.cause, self.fix)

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
    """An object store is down or refuses. It is an OSError, so that callers treat it as they do a failing disk."""


class TableStopped(LakefeedError):
    """One table cannot go on without its operator."""


class Unexpected(TableStopped):
    """A library's or lakefeed's own exception that is no known outage, so trying again is unlikely to help."""

    def without_detail(self) -> TableStopped:
        """Keeps only the exception's name, since a library's message may quote a row."""
        return TableStopped(f"{self.cause.partition(':')[0]}; the log has the details.", self.fix)


class Conflict(LakefeedError):
    """Another writer got there first, so the work must start again from the stored state."""


def keep_secret(value: str) -> None:
    """From now on, `redact` masks this value."""
    if len(value) >= _SHORTEST_SECRET:
        _secrets.add(value)


def redact(text: str) -> str:
    """Masks the known secrets, and the password or the Azure signature in any URL."""
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _URL_PASSWORD.sub(r"\1***@", _SAS_SIGNATURE.sub(r"\1***", text))


def without_values(message: str) -> str:
    """An error's text without the parts where an engine or a library may quote a row."""
    return _FOREIGN_DETAIL.sub(r"\1; the log has the details.", _ENGINE_DETAIL.sub(r"\1.", message))


def is_out_of_memory(error: BaseException) -> bool:
    """By its text, since Arrow passes DuckDB's failure on as an OSError."""
    return "Out of Memory Error" in str(error)


def is_failed_read(error: BaseException) -> bool:
    """True if DuckDB failed on a file that is gone or out of reach, on a disk or in an object store."""
    return type(error).__name__ == "IOException" or bool(_FAILED_READ.search(str(error)))


def explained(error: BaseException) -> LakefeedError:
    """Any exception as one line for an operator. The class of the result decides whether `retry` tries again."""
    if isinstance(error, LakefeedError):
        return error
    if failed := _FAILED_READ.search(str(error)):
        return Unavailable(failed[1])
    detail = " ".join(_COLOUR.sub("", str(error)).split())[:600]
    if is_out_of_memory(error):  # DuckDB's advice names settings of its own
        return TableStopped(
            "The work needs more memory than it may use.", "For a merge, a query or `verify`, raise `merge.memory`."
        )
    cause = f"{type(error).__name__}: {detail}"
    if _is_outage(error):
        return Unavailable(cause)
    if isinstance(error, OSError):
        return Unexpected(cause, "Check that file or folder, and the right to use it.")
    return Unexpected(cause, "If the message shows no remedy, report it as a bug.")


def _is_outage(error: BaseException) -> bool:
    # A file may be gone because `compact` has just replaced it, and the next attempt reads its successor.
    if isinstance(error, StorageOutage | ConnectionError | TimeoutError | FileNotFoundError):
        return True
    if isinstance(error, OSError) and error.errno:
        return error.errno in _TRANSIENT_ERRNOS
    classes = {kind.__name__ for kind in type(error).__mro__}  # By name, since their libraries are slow to import.
    if "KafkaException" in classes:
        return bool(error.args and hasattr(error.args[0], "retriable") and error.args[0].retriable())
    return bool(classes & _STORAGE_CLASSES and _STORAGE_FAILURE.search(str(error)))
