"""Lets a long call take up what `init` adds to the config file: new tables, and the topics of new partitions.

A table that has left the file is let go. Any other edit waits for a restart, so that a half-edited file
never lifts a mask or shortens `retain`.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Event, Thread
from typing import Any, TypeVar

from lakefeed import clock
from lakefeed.api.report import Report
from lakefeed.config import Config, load_config
from lakefeed.connectors import source_schemes
from lakefeed.errors import UsageError, explained
from lakefeed.lake.notes import TableNotes
from lakefeed.lake.store import Store

_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_AFTER_FAILURE = 10

AnyReport = TypeVar("AnyReport", bound=Report[Any])


def following_config(
    path: Path,
    config: Config,
    stop: Event,
    work: Callable[[Config, Event], AnyReport],
    join: Callable[[list[Any]], list[Any]] | None = None,
) -> AnyReport:
    """Calls `work` until `stop` is set. Each time that the tables change, `work` is stopped and called anew.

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
        self._taken_up_ms = clock.now_ms()
        self._dropped: set[str] = set()  # tables that `lakefeed drop` has removed, and that the file still names

    def watch(self, stop: Event, interrupt: Event) -> None:
        """Sets `interrupt` once `stop` is set or `config` is replaced."""
        running, pause = self.config, _SECONDS_BETWEEN_LOOKS
        while self.config is running and not (stop.wait(pause) or interrupt.is_set()):
            try:
                self._look()
                pause = _SECONDS_BETWEEN_LOOKS
            except Exception as error:
                _log.warning("the changed config is not taken up yet: %s", explained(error))
                pause = _SECONDS_AFTER_FAILURE
        interrupt.set()

    def _look(self) -> None:
        """An editor may be in the middle of writing the file, so it must be the same at two looks."""
        content = b""
        with suppress(OSError):  # Loading the file explains the failure.
            content = self._path.read_bytes()
        if content == self._last_seen and content != self._last_loaded:
            try:
                self._take_up(load_config(self._path, source_schemes()))
            except UsageError as error:
                _log.warning("the config is not valid, so the last valid one stays in use: %s", error)
            self._last_loaded = content
        self._last_seen = content

    def _take_up(self, edited: Config) -> None:
        running = self.config
        extended = _with_tables_of(edited, running)
        if extended != edited:
            _log.warning("the config has edits other than tables and topics; they take effect at the next start")
        self._dropped &= extended.tables.keys()
        if self._without_dropped(extended) == running:
            return
        # Work that starts anew would read a dropped table from Kafka again.
        now_ms, store = clock.now_ms(), Store(running.lake)
        kept = running.tables.keys() & extended.tables.keys()
        self._dropped |= {name for name in kept if TableNotes(store, name).dropped_ms() >= self._taken_up_ms}
        self.config, self._taken_up_ms = self._without_dropped(extended), now_ms
        changed = [name for name, table in self.config.tables.items() if table != running.tables.get(name)]
        _log.info("taking up the changed config", extra={"tables": ",".join(changed)})

    def _without_dropped(self, config: Config) -> Config:
        tables = {name: table for name, table in config.tables.items() if name not in self._dropped}
        return config.model_copy(update={"tables": tables})


def _with_tables_of(edited: Config, running: Config) -> Config:
    """A table that is in both keeps its running settings, unless only its `topics` differ."""
    if (edited.lake, edited.kafka) != (running.lake, running.kafka):
        return running  # Its tables are meant for another lake or cluster.
    tables = {}
    for name, table in edited.tables.items():
        was = running.tables.get(name, table)
        tables[name] = table if was.model_copy(update={"topics": table.topics}) == table else was
    return running.model_copy(update={"tables": tables, "init": edited.init})
