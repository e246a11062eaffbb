"""Outlasts a dropped connection, or a standby that cancels a query."""

import logging
import threading
from collections.abc import Callable
from typing import TypeVar

from lakefeed.errors import Unavailable

_log = logging.getLogger(__name__)
_PAUSES = (0.2, 1, 3)

T = TypeVar("T")


def retried(read: Callable[[], T], stop: threading.Event | None = None) -> T:
    for pause in _PAUSES:
        try:
            return read()
        except Unavailable as error:
            _log.warning("trying again: %s", error.cause)
            if (stop or threading.Event()).wait(pause):
                raise
    return read()
