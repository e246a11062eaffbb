"""Opens a store on its own, without a lake."""

import threading
from contextlib import closing, contextmanager

from lakefeed.config.targets import TargetSettings
from lakefeed.replicate.pace import Pace
from lakefeed.replicate.targets.base import TargetLayout, TargetRow, connect


@contextmanager
def opened(settings, batch, key=("id",), **layout):
    target = TargetSettings.model_validate(settings)
    pace = Pace(target.rate, target.retry_for, threading.Event())
    schema = batch.drop_columns([name for name in batch.schema.names if name.startswith("_")]).schema
    with closing(connect(target, pace)) as store:
        store.open(
            TargetLayout(schema, key[:1], key[1:], carries_times="_write_times" in batch.schema.names, **layout),
            create=True,
        )
        store.pace = pace
        yield store


def write(store, batch, clock=1000, **marks):
    """Returns the rows, each with its error if it has one."""
    rows = store.encode(batch)
    for row in rows:
        for name, value in marks.items():
            setattr(row, name, value)
    fit = [row for row in rows if not row.error]
    store.remember(fit, clock)
    store.put(fit, clock)
    return rows


def delete(store, written, clock):
    rows = [TargetRow(row.key, memo=row.memo) for row in written]
    store.remember(rows, clock)
    store.delete(rows, clock)
    return rows


def assert_scan_gives(store, rows):
    assert dict(store.scan()) == {row.key: store.cells(row) for row in rows if not row.error}
