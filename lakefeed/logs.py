"""The command line's logs: on standard error, as text or as JSON lines, with secrets masked."""

import json
import logging
import sys
from contextlib import suppress
from datetime import UTC, datetime

from lakefeed.errors import redact

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD}
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        fields = {
            name: value if isinstance(value, int | float) else redact(str(value)) for name, value in fields.items()
        }
        message, level = redact(record.getMessage()), record.levelname.lower()
        if self._as_json:
            return json.dumps({"time": moment, "level": level, "logger": record.name, "message": message} | fields)
        traceback = f"\n{fields.pop('traceback')}" if record.exc_info else ""
        line = " ".join([moment, f"{level:7}", message, *(f"{name}={value}" for name, value in fields.items())])
        return "".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in line) + traceback


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a log on a full disk must not end the service
            sys.stderr.write(self.format(record) + "\n")  # looked up each time: progress bars redirect it
            sys.stderr.flush()


def set_up(as_json: bool, level: str) -> None:
    """Takes over the logging of the whole process, so only the command line calls it."""
    handler = _Stderr()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("lakefeed").setLevel(level.upper())
    # librdkafka repeats every failed connection. lakefeed reports an outage once, in its own words.
    logging.getLogger("lakefeed.librdkafka").setLevel(logging.DEBUG if level == "debug" else logging.CRITICAL)
    # These two drivers log the errors that they also raise.
    logging.getLogger("cassandra").setLevel(logging.WARNING if level == "debug" else logging.CRITICAL)
    logging.getLogger("thrift").setLevel(logging.CRITICAL)
