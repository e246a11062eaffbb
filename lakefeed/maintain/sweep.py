"""Deletes the files that no commit, reader or retained version needs.

A sweep first commits how far back it goes, and that mark always rises. A writer that stalled sees it move and gives up,
so that it never commits a file that is gone. A writer that began later pays it no heed, so a sweep under a clock that
is ahead blocks nobody.
"""

import json
import re
from collections.abc import Callable
from urllib.parse import unquote

from lakefeed import clock
from lakefeed.errors import Conflict
from lakefeed.lake.dead_letters import folder_of, path_of
from lakefeed.lake.merged import MergeCursor, MergedTable
from lakefeed.lake.raw import FileChanges, RawTable, created_ms
from lakefeed.lake.raw_state import RawState

_DRAFT = re.compile(r"(\.tmp|#\d+)$")  # as lakefeed and delta-rs name a file until it is whole
_REMEMBERED_FOLDERS = 20  # deleted ones, too few to be worth a commit of their own
_LONGEST_WRITE_MS = 600_000
_LONGEST_MERGE_MS = 86_400_000
_LONGEST_LOAD_MS = 14 * 86_400_000


def sweep_raw(raw: RawTable, keep_ms: int, amend: Callable[[RawState], None]) -> int:
    store, now = raw.store, clock.now_ms()
    cutoff = now - max(keep_ms, _LONGEST_WRITE_MS)
    listed = [entry.path for folder in (raw.folder, folder_of(raw)) for entry in store.list(folder)]
    touched: dict[str, int] = {}
    for entry in store.list(f"state/{raw.name}/loads"):
        load = entry.path.split("/")[3]
        touched[load] = max(touched.get(load, 0), entry.modified_ms)
    loading = [load for load, at in touched.items() if at > now - _LONGEST_LOAD_MS]
    for load in touched.keys() - loading:
        store.delete_folder(f"state/{raw.name}/loads/{load}")

    def fence(state: RawState) -> FileChanges | None:
        amend(state)
        state.swept_ms = max(state.swept_ms + 1, cutoff)
        return FileChanges() if raw.exists else None

    if not raw.update(fence):
        return 0
    needed = {file.path for file in raw.files()} | {path_of(raw, file) for file in raw.state.dead}
    unused = [
        path
        for path in listed
        if path not in needed
        and "/_delta_log/" not in path
        and (created_ms(path) or now) < cutoff
        and not any(f"/{load}-" in path for load in loading)
    ]
    if unused:
        unused = sorted(set(unused) - _removed_since(raw, now - keep_ms))
    store.delete(unused)
    store.delete_empty({path.rpartition("/")[0] for path in unused if "/day=" in path})
    raw.delta.trim_log(now - keep_ms)
    for folder in (f"state/{raw.name}", *(f"{layer}/{raw.name}/_delta_log" for layer in ("raw", "merged", "history"))):
        store.delete(e.path for e in store.list(folder) if _DRAFT.search(e.path) and e.modified_ms < cutoff)
    return len(unused)


def _removed_since(raw: RawTable, moment_ms: int) -> set[str]:
    """The files that readers may still hold. A file's own age says nothing: a load names its files hours ahead."""
    log = raw.store.list(f"{raw.folder}/_delta_log")
    commits = (raw.store.read(e.path) or b"" for e in log if e.path.endswith(".json") and e.modified_ms > moment_ms)
    removals = (line for commit in commits for line in commit.splitlines() if line.startswith(b'{"remove"'))
    return {f"{raw.folder}/{unquote(json.loads(line)['remove']['path'])}" for line in removals}


def sweep_merged(
    merged: MergedTable, retain_ms: int, keep_ms: int, pinned: Callable[[], set[str]]
) -> tuple[MergeCursor | None, int]:
    """Returns what was merged longer ago than `retain_ms`, and how many files went."""
    state, now = merged.delta.state(), clock.now_ms()
    if state is None:
        return None, 0
    folders: dict[str, int] = {}
    for entry in merged.store.list(merged.folder):
        folder = entry.path.removeprefix(merged.folder + "/").partition("/")[0]
        if folder.startswith("v-") and created_ms(folder):
            folders[folder] = folders.get(folder, 0) + 1

    # A clock that was ahead must not keep these folders until its time comes.
    state.retired = {folder: min(since, now) for folder, since in state.retired.items()}
    expired = state.expire(now - retain_ms)
    live = state.folders
    unused = {folder for folder, since in state.retired.items() if folder in folders and since <= now - keep_ms}
    abandoned = {f for f in folders if f not in state.retired and (created_ms(f) or now) < now - _LONGEST_MERGE_MS}
    if abandoned - live:
        state.swept_ms = max(state.swept_ms + 1, now - _LONGEST_MERGE_MS)
    if state != merged.state or len(state.retired.keys() - folders) > _REMEMBERED_FOLDERS:
        state.retired = {folder: since for folder, since in state.retired.items() if folder in folders}
        try:
            merged.save(state)
        except Conflict:
            return None, 0

    doomed = (unused | abandoned) - live
    if doomed:
        held = pinned()
        doomed = {folder for folder in doomed if merged.store.url(merged.path(folder)) not in held}
    for folder in doomed:
        merged.delete(folder)
    merged.delta.trim_log(now - retain_ms)
    return expired.cursor if expired else None, sum(folders[folder] for folder in doomed)
