"""Moves a merged table from one version to another, in one commit."""

from collections.abc import Callable
from datetime import date

from lakefeed.errors import Conflict, LakefeedError
from lakefeed.lake.merged import Manifest, MergedState, MergedTable, Version
from lakefeed.lake.raw import created_ms

_ATTEMPTS = 10
_MARK_SPACING = 50  # marks per retention period


def publish(merged: MergedTable, generation: str, version: Version, manifest: Manifest, retain_ms: int) -> None:
    """Raises Conflict if the table is no longer at the version that `merged` was opened on."""

    def advance(state: MergedState | None) -> MergedState:
        state = state or MergedState(generation, version)
        if version.folder != state.current.folder and (created_ms(version.folder) or 0) < state.swept_ms:
            raise Conflict(
                f"The merge of {merged.name} took more than a day, and its files were swept.", "Run it again."
            )
        if state.generation != generation:  # the table was reset
            state.move_to(version, [])
            state.generation, state.marks, state.last_day = generation, [], None
        kept = [day for day in state.days if day.day != version.day]
        state.move_to(version, [*kept, version] if version.day else kept)
        state.last_day = version.day or state.last_day
        # Dropping a mark only delays an expiry.
        if len(state.marks) > 1 and version.published_ms - state.marks[-2].published_ms < retain_ms // _MARK_SPACING:
            state.marks.pop()
        state.marks.append(version)
        return state

    _commit(merged, advance, manifest)


def roll_back(merged: MergedTable, day: date, dry_run: bool = False) -> None:
    """Later days are given up. New merges build them again from raw."""
    retained = merged.state.days if merged.state else []
    target = next((version for version in retained if version.day == day), None)
    if target is None:
        days = ", ".join(str(version.day) for version in retained) or "none; only `merge --date` makes them"
        raise LakefeedError(f"{merged.name} has no retained day {day}.", f"Retained days: {days}.")

    def go_back(state: MergedState | None) -> MergedState:
        if state is None or target not in state.days:
            raise Conflict(f"Day {day} of {merged.name} expired meanwhile.")
        state.move_to(target, state.days[: state.days.index(target) + 1])
        state.marks = [mark for mark in state.marks if mark.published_ms <= target.published_ms]
        state.last_day = day
        return state

    if not dry_run:
        _commit(merged, go_back, merged.manifest(target))


def _commit(merged: MergedTable, change: Callable[[MergedState | None], MergedState], manifest: Manifest) -> None:
    opened_on = merged.state.current if merged.state else None
    for _ in range(_ATTEMPTS):
        merged.refresh()
        state = merged.delta.state()
        if (state.current if state else None) != opened_on:
            break
        try:
            state = change(state)
            if opened_on and state.current.folder == opened_on.folder:
                return merged.save(state)
            return merged.switch(state, manifest)
        except Conflict:
            continue  # with compaction, which leaves the current version alone
    raise Conflict(f"Another merge of {merged.name} was published first.", "Run it again.")
