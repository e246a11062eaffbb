"""What lies between the database and the lake: a connector, and a topic that is read at any pace."""

import json
from typing import NamedTuple

from tests.end_to_end.model.database import DEFAULT, Change
from tests.support.events import Stream
from tests.support.rig import Record

TOPIC = "db.shop.items"
UNCHANGED = "__debezium_unavailable_value"
_TYPES = {"id": "int32", "version": "int32", "note": "string"}
_SNAPSHOT_MARKS = {1: "first", 2: "true", 3: "last"}


class Sent(NamedTuple):
    record: Record
    change: Change
    sent_ms: int  # by the connector's clock
    is_repeat: bool


class Kafka:
    """Also answers what lakefeed asks of a cluster before it merges a day or lets raw expire."""

    def __init__(self, partitions):
        self.logs = [[] for _ in range(partitions)]
        self._read = [0] * partitions

    @property
    def delivered(self):
        return [sent for log, offset in zip(self.logs, self._read, strict=True) for sent in log[:offset]]

    @property
    def has_unread(self):
        return self._read != [len(log) for log in self.logs]

    def add_partition(self):
        self.logs.append([])
        self._read.append(0)

    def fetch(self, dice=None):
        """All that is unread. With `dice`, each partition gets as far as it happens to."""
        batch, numbers = [], range(len(self.logs))
        for number in dice.sample(numbers, len(numbers)) if dice else numbers:
            unread = self.logs[number][self._read[number] :]
            count = dice.choice([0, len(unread), dice.randint(0, len(unread))]) if dice else len(unread)
            batch += [sent.record for sent in unread[:count]]
            self._read[number] += count
        return batch

    def topics(self):
        return {TOPIC: list(range(len(self.logs)))}

    def partitions(self, table, topics=None):
        return [(TOPIC, number) for number in range(len(self.logs))]

    def ends(self, partitions):
        return {(topic, number): len(self.logs[number]) for topic, number in partitions}

    def offsets_at(self, partitions, moment_ms):
        return {
            (topic, number): sum(sent.record.timestamp < moment_ms for sent in self.logs[number])
            for topic, number in partitions
        }

    def truncations(self, last_read):
        return {}

    def close(self):
        pass


class Connector:
    """Real Debezium has a clock of its own and sends PostgreSQL's `sequence`. Some converters keep neither."""

    def __init__(self, database, kafka, own_clock, sends_sequence):
        self._database, self._kafka = database, kafka
        self.own_clock, self._sends_sequence = own_clock, sends_sequence
        self.clock_error_ms = 0
        self._sent = 0  # how many of the database's changes
        self._repeatable = []

    @property
    def unsent(self):
        return [change for change in self._database.changes[self._sent :] if change.logged]

    @property
    def is_behind_a_hole(self):
        """True if a change that bypassed the log follows one that is unsent."""
        left = [change.logged for change in self._database.changes[self._sent :]]
        return True in left and not all(left[left.index(True) :])

    @property
    def clock_to_regain_ms(self):
        """How long until its clock, if it was set back, has passed all that it stamped."""
        latest_ms = max(sent.sent_ms for log in self._kafka.logs for sent in log)
        return max(0, latest_ms - self._database.now - self.clock_error_ms) if self.own_clock else 0

    def send(self, count=None):
        for change in self.unsent[:count]:
            self._send(change, is_repeat=False)
            self._sent = self._database.changes.index(change) + 1
            self._repeatable.append(change)

    def repeat(self, count):
        for change in self._repeatable[-count:]:
            self._send(change, is_repeat=True)

    def commit_offsets(self):
        self._repeatable = []

    def _send(self, change, is_repeat):
        record = self._record(change)
        sent_ms = self._database.now + self.clock_error_ms if self.own_clock else change.stamp_ms
        message = json.loads(record.value)
        message["payload"]["ts_ms"] = sent_ms
        if self._sends_sequence and self._database.dialect == "postgres":
            previous = None if change.op == "r" else str(change.previous_commit)
            message["payload"]["source"]["sequence"] = _compact([previous, str(change.position)])
        record = record._replace(value=_compact(message).encode(), timestamp=self._database.now)
        records = [record, record._replace(value=None)] if change.op == "d" else [record]
        self._kafka.logs[record.partition] += [Sent(own, change, sent_ms, is_repeat) for own in records]

    def _record(self, change):
        columns = {name: _TYPES.get(name, {"type": "int32", "default": DEFAULT}) for name in change.columns}
        stream = Stream(columns=columns, dialect=self._database.dialect, partitions=len(self._kafka.logs))
        stream.now, stream.server = change.stamp_ms, change.server
        stream.file, stream.position = change.file, change.position
        row = {"id": change.id} if change.op == "d" else change.row
        row = row | {"note": UNCHANGED} if change.leaves_note else row
        return stream.event(change.op, row, _SNAPSHOT_MARKS[change.id] if change.op == "r" else "false", step=0)


def _compact(document):
    return json.dumps(document, separators=(",", ":"))
