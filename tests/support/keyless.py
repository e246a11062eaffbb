"""The records that Debezium would send for a table without a key, whose only column is `v`."""

import json
from collections import Counter

from tests.support.events import Stream, encoded


class KeylessStream(Stream):
    def __init__(self, dialect="postgres", **options):
        super().__init__(columns={"v": "string"}, key=(), dialect=dialect, **options)

    def statement(self, values, step=100):
        """Rows at one position: a page of a COPY, or a binlog event. With no `step`, in a compressed transaction."""
        self.position, self.now = self.position + step, self.now + step // 10
        records = [self.event("c", {"v": value}, step=0) for value in values]
        return [edited(record, source={"row": row}) for row, record in enumerate(records)]

    def inserts(self, values):
        return [record for value in values for record in self.statement(value)]

    def read(self, values, step=100, whole=True):
        """A snapshot. One that is not `whole` lacks the mark on its last row."""
        self.position, self.now = self.position + step, self.now + 5000
        marks = ["first", *["true"] * (len(values) - 2), "last" if whole else "true"][-len(values) :]
        return [self.event("r", {"v": value}, mark, step=0) for value, mark in zip(values, marks, strict=True)]

    def again(self, records, **source):
        """As the connector sends them after a restart."""
        self.now += 5000
        return [edited(record, source=source, ts_ms=self.now)._replace(timestamp=self.now) for record in records]


def edited(record, source=None, **members):
    value = json.loads(record.value)
    envelope = value.get("payload", value)
    envelope.update(members, source=envelope["source"] | (source or {}))
    return record._replace(value=encoded(value))


def letters(rows):
    """The values of `v` in an Arrow table, sorted and joined."""
    return "".join(sorted(Counter(rows["v"].to_pylist()).elements()))
