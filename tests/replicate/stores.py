"""Opens a store on its own, without a lake."""

import threading
from contextlib import closing, contextmanager

from lakefeed.config.targets import TargetSettings
from lakefeed.replicate.targets.base import TargetLayout, TargetRow
from lakefeed.replicate.targets.registry import connect
from lakefeed.replicate.throttle import TargetThrottle


@contextmanager
def opened(settings, batch, key=("id",), create=True, hooks=(), **layout):
    """The store's `table` is what `open` returned. `hooks` are the throttle's."""
    target = TargetSettings.model_validate(settings)
    throttle = TargetThrottle(target, threading.Event(), **dict(hooks))
    schema = batch.drop_columns([name for name in batch.schema.names if name.startswith("_")]).schema
    with closing(connect(target, throttle)) as store:
        store.table = store.open(
            TargetLayout(schema, key[:1], key[1:], carries_times="_write_times" in batch.schema.names, **layout),
            create=create,
        )
        store.throttle = throttle
        yield store


def write(store, batch, clock=1000, **marks):
    """Returns the rows, each with its error if it has one."""
    rows = store.encode(batch)
    for row in rows:
        for name, value in marks.items():
            setattr(row, name, value)
    fit = [row for row in rows if not row.error]
    store.update_memos(fit, clock)
    store.put(fit, clock)
    return rows


def delete(store, written, clock):
    rows = [TargetRow(row.key, memo=row.memo) for row in written]
    store.update_memos(rows, clock)
    store.delete(rows, clock)
    return rows


def assert_scan_gives(store, rows):
    assert dict(store.scan()) == {row.key: store.cells(row) for row in rows if not row.error}
