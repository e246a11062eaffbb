"""The promises of `Target`. A store's test_contract.py subclasses `TargetContract` and gives the fixture `settings`."""

import time

import pyarrow as pa
import pytest

from lakefeed.errors import Conflict, TableStopped
from lakefeed.replicate.targets.base import CLOCK_STEP, EXPIRES, TargetRow
from tests.replicate.stores import assert_scan_gives, delete, opened, write
from tests.support.rig import eventually

KEY = ("id", "part")
FIRST, SECOND, THIRD = (step * CLOCK_STEP for step in (1, 2, 3))


def rows(*names, ids=None):
    ids = ids or range(len(names))
    return pa.record_batch({"id": ids, "part": ["a:é#"] * len(names), "name": pa.array(names, pa.string())})


class TargetContract:
    """`settings(**options)` gives a target for a table that does not exist yet. The options go to the store."""

    def test_a_table_is_made_only_on_request_and_keeps_its_identity(self, settings):
        with pytest.raises(TableStopped, match=r"no .*table"), opened(settings(), rows("a"), KEY, create=False):
            pass
        with opened(settings(), rows("a"), KEY) as first, opened(settings(), rows("a"), KEY) as second:
            assert (first.table.created, second.table.created) == (True, False)
            assert first.table.identity == second.table.identity
            assert list(first.scan()) == []
        with pytest.raises(TableStopped, match="key"), opened(settings(), rows("a"), ("name",)):
            pass

    def test_a_put_replaces_the_whole_row_and_can_be_repeated(self, settings):
        with opened(settings(), rows("a"), KEY) as target:
            before = write(target, rows("a", "b", "c"), FIRST)
            for clock in (SECOND, SECOND, THIRD):
                after = write(target, rows("a", "changed", None), clock)
                assert_scan_gives(target, after)
            same = [target.cells(old) == target.cells(new) for old, new in zip(before, after, strict=True)]
            assert same == [True, False, False]
            assert "name" in target.cells(after[1]) and "name" not in target.cells(after[2])

    def test_a_delete_needs_only_the_key_and_a_row_can_come_back(self, settings):
        batch = rows("a", "b", "c")
        with opened(settings(), batch, KEY) as target:
            written = write(target, batch.slice(0, 2), FIRST)
            keys = target.keys(batch)
            assert [row.key for row in keys[:2]] == [row.key for row in written]
            assert target.holds(keys) == [True, True, False]
            for _ in range(2):
                assert not any(row.error for row in delete(target, keys[1:], SECOND))
            assert target.holds(keys) == [True, False, False]
            assert_scan_gives(target, write(target, batch, THIRD))
            target.delete([TargetRow(key) for key, _ in target.scan()], THIRD + CLOCK_STEP)
            assert list(target.scan()) == []

    def test_a_row_that_cannot_be_held_fails_alone_and_is_not_quoted(self, settings):
        batch = rows("kept", "secret", ids=[12345, None])
        with opened(settings(), batch, KEY) as target:
            good, bad = write(target, batch, FIRST)
            assert_scan_gives(target, [good])
            assert good.error is None and "12345" in target.describe(good.key)
            assert bad.key is None and "null" in bad.error and "secret" not in bad.error

    def test_no_rows_are_no_error(self, settings):
        with opened(settings(), rows("a"), KEY) as target:
            assert write(target, rows("a").slice(0, 0), FIRST) == delete(target, [], SECOND) == target.holds([]) == []

    def test_nothing_is_written_once_the_lease_is_lost(self, settings):
        def lost():
            raise Conflict("The lease was lost.")

        with opened(settings(), rows("a"), KEY) as holder:
            written = write(holder, rows("a"), FIRST)
            with opened(settings(), rows("a"), KEY, hooks={"require_lease": lost}) as former:
                with pytest.raises(Conflict):
                    write(former, rows("b"), SECOND)
                with pytest.raises(Conflict):
                    delete(former, written, SECOND)
            assert_scan_gives(holder, written)

    def test_writes_keep_to_the_rate(self, settings):
        with opened(settings() | {"rate": 40}, rows("a"), KEY) as target:
            began = time.monotonic()
            written = write(target, rows(*"a" * 30), FIRST)
            assert time.monotonic() - began >= 0.5  # the first quarter of a second's rows may go at once
            assert_scan_gives(target, written)

    def test_a_row_leaves_the_scan_when_it_expires(self, settings):
        now = int(time.time())
        batch = rows("past", "future", "never").append_column(EXPIRES, pa.array([now - 1, now + 3600, None]))
        with opened(settings(ttl={"after": "1h"}), batch, KEY) as target:
            assert target.expires_rows
            written = write(target, batch, FIRST)
            eventually(lambda: len(list(target.scan())) == 2)
            assert_scan_gives(target, written[1:])
