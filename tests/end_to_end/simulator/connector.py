"""Debezium, and the topics that it writes."""

import json
from typing import NamedTuple

from tests.end_to_end.simulator.database import FILE

TOPIC = "db.shop.items"


class Sent(NamedTuple):
    partition: int | None  # None for the schema-change topic
    key: int | None
    message: dict
    change: int | None  # its index among the changes of the present log, if it is streamed
    snapshot: int | None = None  # the number of the full snapshot that it is part of

    def encoded(self):
        key, message = None if self.key is None else b'{"id":%d}' % self.key, self.message
        if "collection" in message["source"]:  # MongoDB's ids and documents are JSON within strings.
            document = message["after"] and json.dumps({"_id": self.key, "value": message["after"]["value"]})
            key, message = b'{"id":"%d"}' % self.key, message | {"before": None, "after": document}
        return key, json.dumps(message, separators=(",", ":")).encode()


class Connector:
    def __init__(self, dice, clock, database, partitions, lsn_only, truncate_events):
        self.dice, self.clock, self.database, self.partitions = dice, clock, database, partitions
        self.lsn_only, self.truncate_events = lsn_only, truncate_events
        self.skew_ms = dice.choice([0, 0, 3000, -3000])
        self.sent = []  # what Kafka has, in the order of sending
        self.finished_snapshots, self._snapshots = [], 0
        self._rewind_to(0)

    @property
    def changes(self):
        return [change for transaction in self.database.log for change in transaction.changes]

    def transactions_since_start(self):
        return len({change.commit for change in self.changes[self._start :]})

    def stream(self, count=None):
        changes = self.changes
        for at in range(self.next, len(changes))[:count]:
            self._send_change(changes, at)
            self.next = at + 1

    def restart(self, back, crashed):
        """From an offset that it had committed. A crash loses what was on its way to one partition."""
        self.next = max(self.next - back, self._start)
        lost_in = self.dice.randrange(self.partitions)
        for at in range(len(self.sent) - 1, self._session - 1, -1) if crashed else ():
            record = self.sent[at]
            if record.change is None or record.change < self.next:
                break
            if record.partition == lost_in:
                del self.sent[at]
        self._session = len(self.sent)
        self.clock.pass_ms(self.dice.randint(1000, 20_000))

    def follow_new_log(self):
        self._rewind_to(0)

    def snapshot(self, interrupted=False):
        """It passes over the changes that it has not sent."""
        database, self._snapshots = self.database, self._snapshots + 1
        rows = sorted(database.rows.items())
        marks = ["first", *["true"] * (len(rows) - 2), "last"][-len(rows) :]
        stamp_ms = database.time_ms()
        self.clock.pass_ms(200)
        for (key, value), mark in list(zip(rows, marks, strict=True))[: len(rows) - interrupted]:
            source = self._source(stamp_ms, database.primary.end, 0, 0, None) | {"snapshot": mark}
            self._send("r", key, value, source, None, self._snapshots)
        self.finished_snapshots += [self._snapshots] * (not interrupted)
        self._rewind_to(len(self.changes))
        self.clock.pass_ms(50)
        database.primary.end += 0 if database.is_mysql else 56

    def read_incrementally(self, keys):
        """Between two watermarks, which it writes to the log."""
        self.stream()
        database = self.database
        database.primary.end += 300
        self._watermarks.append(database.primary.end - 50)
        for key in (key for key in keys if key in database.rows):
            source = self._source(self._now_ms(), database.primary.end - 100, 0, 0, None) | {"snapshot": "incremental"}
            self._send("r", key, database.rows[key], source | ({} if database.is_mysql else {"lsn": None}), None)

    def _rewind_to(self, change):
        self.next = self._start = change
        self._session = len(self.sent)
        self._watermarks = []  # where their transactions end

    def _send_change(self, changes, at):
        change = changes[at]
        commits = [*(own.commit for own in changes[self._start : at]), *self._watermarks]
        previous = max((commit for commit in commits if commit < change.commit), default=None)
        source = self._source(change.stamp_ms, change.position, change.row, change.server, previous)
        if change.op == "t" and self.database.is_mysql:
            message = {"source": source, "ts_ms": self._now_ms(), "ddl": "TRUNCATE TABLE items"}
            self.sent.append(Sent(None, None, message, at))
        if change.op != "t" or self.truncate_events:
            self._send(change.op, change.key, change.value, source, at)

    def _send(self, op, key, value, source, change, snapshot=None):
        self.clock.pass_ms(self.dice.choice([0, 0, 1, 3]))
        row = None if key is None else {"id": key, "value": value}
        before, after = (row, None) if op == "d" else (None, row)
        message = {"before": before, "after": after, "source": source, "op": op, "ts_ms": self._now_ms()}
        partition = self.dice.randrange(self.partitions) if key is None else key % self.partitions
        self.sent.append(Sent(partition, key, message, change, snapshot))

    def _source(self, stamp_ms, position, row, server, previous_commit):
        source = {"name": "db", "ts_ms": stamp_ms, "snapshot": "false", "table": "items"}
        if self.database.is_mysql:
            place = {"file": f"binlog.{position // FILE:06}", "pos": position % FILE, "row": row}
            return source | {"connector": "mysql", "db": "shop", "server_id": server} | place
        source |= {"connector": "postgresql", "db": "app", "schema": "shop", "lsn": position}
        sequence = json.dumps([previous_commit and str(previous_commit), str(position)], separators=(",", ":"))
        return source if self.lsn_only else source | {"sequence": sequence}

    def _now_ms(self):
        return self.clock.now_ms + self.skew_ms
