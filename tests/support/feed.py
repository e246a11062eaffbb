"""Reads a table's change feed with delta-rs, and checks it against the table's versions."""

from collections import Counter
from datetime import UTC

import pyarrow as pa

from tests.support.delta_reader import delta_table

ADDING, REMOVING = ("insert", "update_postimage"), ("delete", "update_preimage")
_NO_CHANGE = ("_ts_ms", "_order")  # a row that differs only in these has not changed


def last_version(store, folder):
    """-1 if the table does not exist."""
    exists = any(file.path.endswith(".json") for file in store.list(f"{folder}/_delta_log"))
    return delta_table(store, folder).version() if exists else -1


def feed_of(store, folder, version=None):
    """The rows of one commit, by default the last, in that commit's columns."""
    return _feed(delta_table(store, folder, version))


def brief(rows, *names):
    """Each change as its type and these columns, sorted."""
    return sorted(((row["_change_type"], *(row[name] for name in names)) for row in rows), key=repr)


def applied(changes, names=()):
    """Each id's name after a feed, given those before it. Each before-image must be the row as the feed had it."""
    names = dict(names)
    for change in sorted(changes, key=lambda change: (change["_commit_version"], change["_change_type"] in ADDING)):
        if change["_change_type"] in ADDING:
            assert change["id"] not in names, change
            names[change["id"]] = change["name"]
        else:
            assert names.pop(change["id"]) == change["name"], change
    return names


def assert_exact_feed(store, folder, first=0, key=None):
    """For a table whose versions from the one before `first` can all still be read."""
    Follower(store, folder, key, first).follow()


class Follower:
    """Applies each commit's feed to the rows before it, and asserts that this gives the table at that version.

    No change may be missing, and none may be there without a cause. With `key`, a row that stays must come as a pair of
    images and not as a delete and an insert. Call `follow` before a sweep takes the versions that it has not seen.
    """

    def __init__(self, store, folder, key=None, first=0):
        self._store, self._folder, self._key = store, folder, key
        self.version = first - 1
        self.rows = pa.table(delta_table(store, folder, first - 1).scan()) if first else pa.table({})
        self.feeds = {}  # by version, of the commits that changed a row

    def follow(self):
        """Returns the table's rows."""
        last = last_version(self._store, self._folder)
        while self.version < last:
            self.version += 1
            table = delta_table(self._store, self._folder, self.version)
            after, feed = pa.table(table.scan()), _feed(table)
            self._check(_in_columns(self.rows, after.schema), feed, after.to_pylist(), after.column_names)
            self.rows = after
            self.feeds |= {self.version: feed} if feed else {}
        return self.rows

    def assert_kept(self, since_ms):
        """The feed of the commits since then reads as it did at first."""
        for version, feed in self.feeds.items():
            if feed[0]["_commit_timestamp"].replace(tzinfo=UTC).timestamp() * 1000 > since_ms:
                assert Counter(map(repr, feed_of(self._store, self._folder, version))) == Counter(map(repr, feed))

    def _check(self, before, feed, after, columns):
        where = f"version {self.version} of {self._folder}"
        assert all(row["_change_type"] in ADDING + REMOVING for row in feed), where
        added, removed = ([row for row in feed if row["_change_type"] in kinds] for kinds in (ADDING, REMOVING))
        values = [name for name in columns if name not in _NO_CHANGE]
        old, new = _counted(before, values), _counted(after, values)
        assert _counted(added, values) == new - old, f"the rows that came in {where}"
        assert _counted(removed, values) == old - new, f"the rows that went in {where}"
        assert _counted(added, columns) <= _counted(after, columns), f"the after-images of {where}"
        assert _counted(removed, columns) <= _counted(before, columns), f"the before-images of {where}"
        if self._key:
            key = [*self._key, "_shard"]
            stayed = _counted(added, key) & _counted(removed, key)
            for kind in ("update_preimage", "update_postimage"):
                assert _counted((row for row in feed if row["_change_type"] == kind), key) == stayed, (kind, where)


def _feed(table):
    return pa.table(table.load_cdf(table.version(), table.version()).read_all()).to_pylist()


def _in_columns(rows, schema):
    """By name, and cast. A new column is null."""
    kept = [name for name in schema.names if name in rows.column_names]
    return rows.select(kept).cast(pa.schema(map(schema.field, kept))).to_pylist()


def _counted(rows, names):
    return Counter(repr([row.get(name) for name in names]) for row in rows)
