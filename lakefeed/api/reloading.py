"""Lets a long call take up what `init` adds to the config file: new tables, and the topics of new partitions.

Any other edit waits for a restart, so that a half-edited file never lifts a mask or shortens `retain`.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Event, Thread
from typing import Any, TypeVar

from lakefeed.api.report import Report
from lakefeed.config import Config, load_config
from lakefeed.connectors import source_schemes
from lakefeed.errors import explained

_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LOOKS = 0.5

AnyReport = TypeVar("AnyReport", bound=Report[Any])


def following_config(
    path: Path,
    config: Config,
    stop: Event,
    work: Callable[[Config, Event], AnyReport],
    join: Callable[[list[Any]], list[Any]] | None = None,
) -> AnyReport:
    """Calls `work` until `stop` is set. Each time that the file has additions, `work` is stopped and called anew.

    The report is the last call's. With `join`, its results are made from those of all the calls.
    """
    file = _ConfigFile(path, config)
    results: list[Any] = []
    while True:
        config, interrupt = file.config, Event()
        if stop.is_set():
            interrupt.set()
        watcher = Thread(target=file.watch, args=(stop, interrupt), name="lakefeed-config", daemon=True)
        watcher.start()
        try:
            report = work(config, interrupt)
        finally:
            interrupt.set()
            watcher.join()
        results = join(results + report.results) if join else report.results
        if stop.is_set() or file.config is config:
            return replace(report, results=results)


class _ConfigFile:
    def __init__(self, path: Path, config: Config) -> None:
        self.config = config  # the one to run with
        self._path = path
        self._last_seen: bytes | None = None
        self._last_loaded: bytes | None = None

    def watch(self, stop: Event, interrupt: Event) -> None:
        """Sets `interrupt` once `stop` is set or `config` is replaced."""
        running = self.config
        while not (stop.wait(_SECONDS_BETWEEN_LOOKS) or interrupt.is_set()):
            self._look()
            if self.config is not running:
                break
        interrupt.set()

    def _look(self) -> None:
        """An editor may be in the middle of writing the file, so it must be the same at two looks."""
        content = b""
        with suppress(OSError):  # Loading the file explains the failure.
            content = self._path.read_bytes()
        if content == self._last_seen and content != self._last_loaded:
            self._last_loaded = content
            try:
                self._take_up(load_config(self._path, source_schemes()))
            except Exception as error:
                _log.warning("the config is not valid, so the last valid one stays in use: %s", explained(error))
        self._last_seen = content

    def _take_up(self, edited: Config) -> None:
        running = self.config
        extended = _with_additions(running, edited)
        if extended != edited:
            _log.warning("the config has edits other than new tables and topics; they take effect at the next start")
        if extended != running:
            changed = [name for name, table in extended.tables.items() if table != running.tables.get(name)]
            _log.info("taking up the config's additions", extra={"tables": ",".join(changed)})
            self.config = extended


def _with_additions(running: Config, edited: Config) -> Config:
    if (edited.lake, edited.kafka) != (running.lake, running.kafka):
        return running  # Its new tables are meant for another lake or cluster.
    tables = dict(running.tables)
    for name, table in edited.tables.items():
        if name not in tables or tables[name].model_copy(update={"topics": table.topics}) == table:
            tables[name] = table
    return running.model_copy(update={"tables": tables, "init": edited.init})
