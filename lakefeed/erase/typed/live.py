"""The live table, with its deletion vectors, its feed and its log.

One commit gives it new files in place of those that hold the keys. Files that have left the table are deleted, unless
they are a commit's feed: those are replaced under their own names.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec
import numpy as np
from msgspec.structs import replace
from pyroaring import BitMap64

from lakefeed import retry
from lakefeed.erase.base import Erasure, Keys
from lakefeed.erase.typed.base import TypedPlace
from lakefeed.erase.typed.feed import Feed
from lakefeed.erase.typed.rewriting import Replacements, rewrite, without
from lakefeed.erase.typed.search import Found, Search, TypedFiles
from lakefeed.erase.typed.shapes import Shape
from lakefeed.errors import NotReady, TableStopped, UsageError
from lakefeed.lake import paths
from lakefeed.lake.delta.actions import AddChanges, FileAction
from lakefeed.lake.delta.deletion_vectors import bitmap_of, numbers_in, path_of
from lakefeed.lake.erasures import Trace
from lakefeed.lake.live import LiveFile, LiveState, LiveTable, Position, removing
from lakefeed.lake.live_progress import LiveProgress, delete_live_table, progress_of
from lakefeed.lake.log_rewrite import LogRewrite
from lakefeed.lake.typed_files import WrittenFile
from lakefeed.live.wanted import WantedRows
from lakefeed.table.following import Step
from lakefeed.table.live.files import with_first_and_last_keys
from lakefeed.table.live.replace import replace_rows
from lakefeed.table.transformed import fingerprint
from lakefeed.table_models import model_of


class LiveStock:
    """The table's files as of now, by their paths in the lake."""

    def __init__(self, live: LiveTable, search: Search) -> None:
        self.live, self._search = live, search
        self.listed = {entry.path for entry in live.store.list(live.folder)}
        self.feed = Feed(live.delta, self.listed)
        self.shape = self._shape_of(live.state) if live.state else search.shapes.of_commit((), None, "")
        self.current: TypedFiles = {live.path(file): (self.shape,) for file in live.files}
        feed = self.feed.files(self._shape_of)
        self.feed_files = {path: feed[path] for path in feed.keys() - search.unsearchable(feed)}

    def unneeded(self) -> list[str]:
        """Drafts, rows that have left the table or were never committed, and the feed that cannot be searched."""
        others = self.listed - {*self.current, *self.feed_files, *self.feed.trace_files}
        return [
            path
            for path in sorted(others)
            if paths.is_unfinished(path) or (paths.created_ms(path) and path.endswith(".parquet"))
        ]

    def all_rows(self) -> TypedFiles:
        unneeded = self._search.readable([path for path in self.unneeded() if not paths.is_in_delta_log(path)])
        return {**dict.fromkeys(unneeded, (self.shape,)), **self.feed_files, **self.current}

    def _shape_of(self, state: LiveState) -> Shape:
        return self._search.shapes.of_commit(state.schema.key, state.schema.derived, progress_of(state).transform)


class LivePlace(TypedPlace):
    name = "live"

    def versions(self) -> Iterator[str]:
        return self.search.versions(self._stock().all_rows())

    def count(self, keys: Keys) -> int:
        return sum(map(len, self.search.find(keys, self._stock().all_rows()).values()))

    def count_left(self, erasure: Erasure) -> int:
        return self.count(erasure.keys) + self._log_rewrite({}).count()

    def fence(self, erasure: Erasure) -> None:
        def commit() -> None:
            if (live := self._table()).state:
                live.save(live.state.position)

        retry.retried(commit, policy=retry.LIVE_BATCH)

    def remove(self, erasure: Erasure) -> None:
        stock, store = self._stock(), self.stored.store
        if self.search.unsearchable(stock.current):
            self._build_anew(stock.live)
            stock = self._stock()
        store.delete(stock.unneeded())
        if (live := stock.live).state is None:
            return
        found = self.search.find(erasure.keys, {**stock.feed_files, **stock.current})
        # Rows move up in a file that is replaced, so the past vectors must go, with the files that they share.
        drops_vectors = any(paths.parent_of(path) == live.folder for path in found.keys() & stock.feed_files.keys())
        renamed = self._commit(erasure, stock, found, moves_vectors=drops_vectors)
        live.delta.checkpoint()
        store.delete(found.keys() - stock.feed_files.keys())
        if drops_vectors:
            vectors = {path_of(live.folder, vector) for file in live.files if (vector := file.add.deletion_vector)}
            store.delete(path for path in stock.listed - vectors if paths.is_vector_file(path))
        replacements = Replacements(store)
        for path in sorted(found.keys() & stock.feed_files.keys()):
            if path in renamed:
                replacements.copy(path, renamed[path])
            else:
                replacements.rewrite(path, without(found[path]))
        self._log_rewrite(replacements.drafts).run()
        replacements.apply()

    def traces(self) -> list[Trace]:
        return self._feed().traces(self.name, self.feed_kept_ms)

    def remove_traces(self) -> None:
        self._feed().remove_traces()

    def _table(self) -> LiveTable:
        return LiveTable(self.stored.store, self.stored.name)

    def _stock(self) -> LiveStock:
        return LiveStock(self._table(), self.search)

    def _listed(self) -> set[str]:
        return {entry.path for entry in self.stored.store.list(paths.live(self.stored.name))}

    def _feed(self) -> Feed:
        return Feed(self._table().delta, self._listed())

    def _log_rewrite(self, replaced: Mapping[str, WrittenFile]) -> LogRewrite:
        listed = self._listed()
        return LogRewrite(self.stored.store, paths.live(self.stored.name), replaced, lambda path: path not in listed)

    def _commit(self, erasure: Erasure, stock: LiveStock, found: Found, moves_vectors: bool) -> dict[str, WrittenFile]:
        """Returns the new files, by the paths of those that they stand for."""
        live, state = stock.live, stock.live.state
        assert state
        start, going = live.start(), [file for file in live.files if live.path(file) in found]
        moved = [file for file in live.files if moves_vectors and file.marked and live.path(file) not in found]
        marks, renamed, new = live.marks([*going, *moved]), {}, []
        removes_rows = any(found[live.path(file)] - marks[file.name] for file in going)
        for file in going:
            path = live.path(file)
            if len(found[path] | marks[file.name]) < file.tag.rows:
                target = paths.new_live_file(live.name)
                renamed[path] = written = rewrite(live.store, path, target, without(found[path]), state.schema.key)
                new.append(LiveFile.of(written, replace(file.tag, rows=written.rows)))
                marks[new[-1].name] = _moved_up(marks[file.name], found[path])
        new = with_first_and_last_keys(self.stored.connection, live, new, state.schema, state.added_columns)
        trace: list[AddChanges] = []
        if state.schema.has_feed and (removes_rows or not stock.feed.has_trace(erasure)):
            seen = {path: shapes for path, shapes in {**stock.feed_files, **stock.current}.items() if path in found}
            trace = stock.feed.write_trace(erasure, self.search, seen, state.schema.arrow, state.schema.key)
        is_change = removes_rows or bool(trace)
        actions: list[FileAction] = [
            *removing([*going, *moved], data_change=is_change),
            *live.adding([*new, *moved], marks, data_change=is_change),
            *trace,
        ]
        if actions:
            live.commit_batch(start, state.schema, state.position, state.added_columns, lambda: actions)
        return renamed

    def _build_anew(self, live: LiveTable) -> None:
        """For rows that have no key to be found by. If the table's job could not write it now, the table goes."""
        table, store, connection = self.stored.table, self.stored.store, self.stored.connection
        assert live.state
        generation = self.stored.raw().state.generation
        if table.live and live.state.generation == generation:
            with suppress(TableStopped, NotReady, UsageError):
                step = Step(model_of(table), store, table, connection, None)
                wanted = WantedRows(table, step, connection)
                progress = msgspec.Raw(msgspec.json.encode(LiveProgress(step.reached, fingerprint(table))))
                source_ms = max(live.state.position.source_ms, step.current.raw.state.source_ms)
                with wanted.explaining_failures():
                    position = Position(generation, progress, source_ms)
                    replace_rows(self.stored.config, connection, live, wanted.all_rows(), wanted.schema, position)
                return
        delete_live_table(store, table.name)


def _moved_up(marks: BitMap64, removed: BitMap64) -> BitMap64:
    """The numbers that the marked rows have once the `removed` ones are out of their file."""
    staying = numbers_in(marks - removed)
    return bitmap_of(staying - np.searchsorted(numbers_in(removed), staying))
