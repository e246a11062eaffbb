"""Dead letters that lack only their key, as around a migration that adds one. A later load has their effect."""

from lakefeed import clock
from lakefeed.config import Config, Table
from lakefeed.debezium.decoding.images import NO_KEY, NO_KEY_COLUMN
from lakefeed.errors import TableStopped
from lakefeed.lake import paths
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.raw import FileChanges, RawTable
from lakefeed.lake.raw_state import DeadLetterFile, RawState
from lakefeed.remedies import DismissDeadLetters, LoadShards


def require_no_keyless_letters(table: Table, state: RawState) -> None:
    """A history table needs each change and not only their effect, so its dead letters stay for a person."""
    files = [file for file in state.dead if _lacks_only_keys(file)]
    if files and table.mode != "history":
        is_loaded = any(_is_before_load(file, state) for file in files)
        raise TableStopped(
            f"Some records of {table.name} had no key, and are dead letters.",
            "See `lakefeed dlq list`, then replay or dismiss them.",
            remedy=DismissDeadLetters() if is_loaded else LoadShards(),
        )


def dismiss_loaded_letters(config: Config, raw: RawTable) -> None:
    """The days that end before the load would lack their changes, so those not yet published are given up."""
    merged = MergedTable(raw.store, raw.name).state
    published_ms = clock.end_of(merged.last_day, config.timezone) if merged and merged.last_day else 0

    def dismiss(state: RawState) -> FileChanges | None:
        left = [file for file in state.dead if not (_lacks_only_keys(file) and _is_before_load(file, state))]
        if left == state.dead:
            return None
        state.dead, state.dead_in_a_row = left, 0
        state.note_rows_unknown(published_ms, max(shard.loaded_ms for shard in state.active_shards.values()))
        return FileChanges()

    raw.update(dismiss)


def _lacks_only_keys(file: DeadLetterFile) -> bool:
    return file.causes.keys() <= {NO_KEY, NO_KEY_COLUMN}


def _is_before_load(file: DeadLetterFile, state: RawState) -> bool:
    """A record without a key may be of any shard, so each must have been loaded since."""
    loaded_ms = min((shard.loaded_ms for shard in state.active_shards.values()), default=0)
    return (paths.created_ms(file.name) or clock.now_ms()) < loaded_ms
