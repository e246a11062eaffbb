"""SQL Server, Oracle and MongoDB, whose positions are those of commits.

No record here was captured. Each `source` follows the named classes of Debezium 3.6.1, 2.7.3 and 1.9.7.
"""

from dataclasses import dataclass, replace

from tests.end_to_end.simulator.connector import Connector
from tests.end_to_end.simulator.database import Database

KEPT = 256  # of a partition's changes are remembered exactly


@dataclass
class Logged:
    """What the log has of a committed change, beside its own place and its commit's."""

    commit_ms: int
    transaction: int
    sequence: int  # from 1
    is_last: bool
    thread: int


class CommitDatabase(Database):
    def __init__(self, dice, clock, dialect):
        super().__init__(dice, clock, dialect)
        self.primary.end = self.first_position()
        self.threads = 1

    def first_position(self):
        raise NotImplementedError

    def commit_position(self):
        return self._write()

    def go_back(self):
        """A restore that loses no row of this table. The log goes on from an earlier place."""
        self.open, self.log = [], []
        self.primary.end = max(self.primary.end - self.dice.choice(self.steps_back), self.primary.end // 2)

    def _append(self, transaction):
        commit, number, thread = self.commit_position(), self._next(), self.dice.randint(1, self.threads)
        for sequence, change in enumerate(transaction.changes, 1):
            change.commit = commit
            change.logged = Logged(self.time_ms(), number, sequence, sequence == len(transaction.changes), thread)
        self.log.append(transaction)


class CommitConnector(Connector):
    forms = ()
    lacks_positions = False  # in some of its changes

    def __init__(self, dice, clock, database):
        super().__init__(dice, clock, database, dice.randint(1, 3), lsn_only=False, truncate_events=True)
        self.form = dice.choice(self.forms)
        self.was_disturbed = False  # by something after which a partition's latest changes may be forgotten

    def shows_repeat(self, at):
        """False where nothing can tell that a change's repeat is not the latest, so the connector must go on."""
        return self.latest_commit(at) > self.changes[at].commit

    def latest_commit(self, at):
        """Among those of a change's partition."""
        key = self.changes[at].key
        own = (
            change for change in self.changes if None in (key, change.key) or (change.key - key) % self.partitions == 0
        )
        return max(change.commit for change in own if change.key or not key)

    def snapshot(self, interrupted=False, blocking=False):
        """After a blocking one, the stream goes on where it had paused."""
        database, self._snapshots = self.database, self._snapshots + 1
        rows = sorted(database.rows.items())
        marks = ["first", *["true"] * (len(rows) - 2), "last"][-len(rows) :]
        self.clock.pass_ms(200)
        stamp_ms = database.time_ms()
        for (key, value), mark in list(zip(rows, marks, strict=True))[: len(rows) - interrupted]:
            self._send("r", key, value, self._of_snapshot(stamp_ms, mark), None, self._snapshots)
        self.finished_snapshots += [self._snapshots] * (not interrupted)
        if not blocking:
            self._rewind_to(len(self.changes))
        self.clock.pass_ms(50)

    def read_incrementally(self, keys):
        """Its rows have the position of the signal that closes their window."""
        self.stream()
        source = self._of_chunk(self.database.commit_position()) | {"snapshot": "incremental"}
        for key in (key for key in keys if key in self.database.rows):
            self._send("r", key, self.database.rows[key], source, None)

    def _send_change(self, changes, at):
        change = changes[at]
        self._send(change.op, change.key, change.value, self._of_change(changes, at) | {"snapshot": "false"}, at)
        if change.op in "ud":
            self.sent[-1].message["before"] = {"id": change.key, "value": change.old_value}


class SqlServer(CommitDatabase):
    """An LSN is one number here. Several commits may share a block."""

    steps_back = (200 << 16, 1 << 48, 1 << 50)

    def first_position(self):
        file = self.dice.choice([0x27, 0x2016CE, 0x3FFFF000])
        return file << 48 | self.dice.choice([0x10, 0xE3430, 0xF0000000]) << 16

    def write_elsewhere(self):
        self.primary.end = ((self.primary.end >> 48) + 1 << 48) + (0x10 << 16)
        self._write()

    def update_deferred(self, transaction):
        """Deletes rows and inserts them again, in another order. Both halves of a row share their LSN."""
        locked = {key for other in self.open for key in other.rows}
        keys = [key for key in self.rows if key not in locked][: self.dice.randint(1, 4)]
        self.execute(transaction, keys)
        inserts = [change for change in transaction.changes if change.op == "u"]
        if inserts:
            deletes = [replace(change, op="d", value=None) for change in inserts]
            transaction.changes = deletes + [replace(own, op="c") for own in self.dice.sample(inserts, len(inserts))]

    def _write(self):
        self.primary.end += self.dice.randint(1, 3)
        if self.dice.random() < 0.25:
            self.primary.end = ((self.primary.end >> 16) + self.dice.randint(1, 120) << 16) + 1
        return self.primary.end


class SqlServerConnector(CommitConnector):
    """SqlServerSourceInfoStructMaker, and SqlServerOffsetContext.setChangePosition for the serial number."""

    forms = ("direct",)

    def shows_repeat(self, at):
        in_turn = [(change.commit, change.position) for change in self.changes]
        is_steady = in_turn == sorted(in_turn) and len(in_turn) < KEPT and not self.was_disturbed
        return is_steady or self._is_passed(at)

    def _is_passed(self, at):
        """Whether its partition has had a change in a later block."""
        return self.latest_commit(at) >> 16 > self.changes[at].commit >> 16

    def _of_change(self, changes, at):
        change, serial = changes[at], 0
        while at >= 0 and changes[at].position == change.position:
            serial, at = serial + (2 if changes[at].op == "u" else 1), at - 1
        return self._block(change.logged.commit_ms, change.commit, change.position, serial)

    def _of_snapshot(self, stamp_ms, mark):
        log = self.database.log
        is_latest = log and log[-1].changes[0].commit >> 48 == self.database.primary.end >> 48
        newest = max([*self._watermarks, log[-1].changes[0].commit]) if is_latest else self.database.primary.end
        return self._block(stamp_ms, newest, None, None) | {"snapshot": mark}

    def _of_chunk(self, commit):
        self._watermarks.append(commit)
        return self._block(self._now_ms(), commit, commit - 1, 1)

    def _block(self, stamp_ms, commit, change, serial):
        def lsn(number):
            return number and f"{number >> 48:08x}:{number >> 16 & 0xFFFFFFFF:08x}:{number & 0xFFFF:04x}"

        source = {"connector": "sqlserver", "name": "db", "db": "app", "schema": "shop", "table": "items"}
        return source | {
            "ts_ms": stamp_ms,
            "commit_lsn": lsn(commit),
            "change_lsn": lsn(change),
            "event_serial_no": serial,
        }


class Oracle(CommitDatabase):
    """Many changes share an SCN, and so may commits."""

    steps_back = (20, 3000, 1 << 40)

    def __init__(self, dice, clock, dialect):
        super().__init__(dice, clock, dialect)
        self.threads = dice.choice([1, 1, 2])

    def first_position(self):
        return self.dice.choice([3_000_000, 14_000_000_000_000])

    def write_elsewhere(self):
        self.primary.end += self.dice.choice([5, 20_000])

    def _append(self, transaction):
        # Two transactions may commit at one SCN, but not if one had to wait for the other's locks.
        keys, last = set(transaction.rows), self.log[-1] if self.log else None
        own = max(change.position for change in transaction.changes)
        may_share = last and keys and last.rows and keys.isdisjoint(last.rows)
        if not (may_share and own < last.changes[0].commit == self.primary.end and self.dice.random() < 0.5):
            self.primary.end += 1
        super()._append(transaction)

    def commit_position(self):
        return self.primary.end

    def _write(self):
        self.primary.end += self.dice.choice([0, 0, 1, 7])
        return self.primary.end


class OracleConnector(CommitConnector):
    """OracleSourceInfoStructMaker, with the LogMiner event sources, LcrEventHandler and OpenLogReplicator's."""

    forms = ("3.6", "3.6", "2.7", "1.9", "xstream", "no commit")

    @property
    def lacks_positions(self):
        return self.form in ("no commit", "1.9")

    def shows_repeat(self, at):
        changes = self.changes
        if self.lacks_positions:
            return False
        commits = {change.logged.transaction: change.commit for change in changes}
        is_steady = len(set(commits.values())) == len(commits) and len(changes) < KEPT and not self.was_disturbed
        return (self.form != "2.7" and is_steady) or super().shows_repeat(at)

    def _send(self, *record):
        # Between partitions, only the connector's clock orders a change without a position and a record with one.
        self.clock.pass_ms(self.form == "1.9" or (self.lacks_positions and record[0] == "r"))
        super()._send(*record)

    def snapshot(self, interrupted=False, blocking=False):
        self.database.primary.end += 3 * blocking  # The signal and the snapshot's own work move the SCN on.
        super().snapshot(interrupted, blocking)
        self.database.primary.end += 1 + 3 * blocking  # What commits from now on is not in it.

    def _of_change(self, changes, at):
        change, logged = changes[at], changes[at].logged
        source = self._block(change.stamp_ms // 1000 * 1000, change.position)
        source |= {"txId": f"{logged.transaction:016x}", "ssn": 0}
        if self.form == "xstream":
            counters = f"{logged.transaction:08x}{logged.sequence:08x}"
            return source | {"lcr_position": f"{change.commit:016x}{counters}{change.position:016x}{counters}02"}
        if self.form == "no commit":
            return source
        source |= {"commit_scn": str(change.commit), "redo_thread": logged.thread}
        if self.form == "3.6":
            return source | {"txSeq": logged.sequence, "commit_ts_ms": logged.commit_ms // 1000 * 1000}
        if self.form == "1.9" and not logged.is_last:
            earlier = [own for own in changes[self._start : at] if own.logged.is_last]
            commits = [own.commit for own in earlier if own.logged.thread == logged.thread]
            return source | ({"commit_scn": str(commits[-1])} if commits else {"commit_scn": None, "redo_thread": None})
        return source

    def _of_snapshot(self, stamp_ms, mark):
        return self._block(stamp_ms // 1000 * 1000, self.database.primary.end) | {"snapshot": mark}

    def _of_chunk(self, commit):
        self.database.primary.end += 2
        source = self._block(self._now_ms(), commit + 1)
        return source if self.form == "no commit" else source | {"commit_scn": str(commit + 2)}

    def _block(self, stamp_ms, scn):
        version = f"{self.form if self.form[0].isdigit() else '3.0'}.1.Final"
        source = {"version": version, "connector": "oracle", "name": "db", "db": "PDB1", "schema": "shop"}
        return source | {"table": "items", "ts_ms": stamp_ms, "scn": str(scn)}


class MongoDb(CommitDatabase):
    """A position is a cluster time. It never falls, so it stays ahead of a new primary whose clock is behind."""

    def first_position(self):
        return 0

    def write_elsewhere(self):
        for _ in range(self.dice.choice([1, 40])):
            self.commit_position()

    def commit_position(self):
        # The clock is read twice, for the cluster time and for the wall time, and a second may end between the two.
        seconds = (self.time_ms() + self.dice.choice([0, 0, 0, 0, -200, 200])) // 1000
        self.primary.end = max(self.primary.end, seconds << 32) + 1
        return self.primary.end

    def _write(self):
        return 0


class MongoConnector(CommitConnector):
    """SourceInfo.timestamp and MongoDbSourceInfoStructMaker. From version 3 on, `ts_ms` is the wall time."""

    forms = ("3.6", "3.6", "2.7")

    def shows_repeat(self, at):
        changes = self.changes[at:]
        estimates = [(change.logged.commit_ms // 1000, change.commit & 0xFFFFFFFF) for change in self.changes]
        times = [change.logged.commit_ms for change in self.changes]
        is_steady = estimates == sorted(estimates) and times == sorted(times) and len(estimates) < KEPT
        is_steady &= len(set(times)) == len(set(estimates))  # Two estimates within a millisecond prove nothing.
        is_clear = is_steady and changes[0].logged.commit_ms < times[-1] and not self.was_disturbed
        return super().shows_repeat(at) and (self.form == "2.7" or is_clear)

    def snapshot(self, interrupted=False, blocking=False):
        """A partition with no change between two snapshots takes them for one. Then it may pass over no change."""
        if not blocking and (self.partitions > 1 or (self.sent and self.sent[-1].snapshot)):
            self.stream()
        self.was_disturbed = self.was_disturbed or bool(self.sent)
        super().snapshot(interrupted, blocking)

    def _of_change(self, changes, at):
        change = changes[at]
        stamp_ms = change.logged.commit_ms if self.form == "3.6" else (change.commit >> 32) * 1000
        return self._block(stamp_ms, change.commit & 0xFFFFFFFF) | {"wallTime": change.logged.commit_ms}

    def _of_snapshot(self, stamp_ms, mark):
        source = self._block(self._now_ms() if self.form == "3.6" else -1000, -1)
        return source | {"snapshot": "last" if mark == "last" else "true"}

    def _of_chunk(self, commit):
        self.was_disturbed = True  # Its rows have the true cluster time, which estimates may lie below.
        return self._block((commit >> 32) * 1000, commit & 0xFFFFFFFF)

    def _block(self, stamp_ms, increment):
        source = {"connector": "mongodb", "name": "db", "db": "shop", "collection": "items"}
        return source | {"ts_ms": stamp_ms, "ord": increment}


KINDS = {
    "sqlserver": (SqlServer, SqlServerConnector),
    "oracle": (Oracle, OracleConnector),
    "mongodb": (MongoDb, MongoConnector),
}
