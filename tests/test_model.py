"""For random histories and deliveries, the lake equals a dictionary."""

import json
import os
import random
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from tests.support.direct import Direct
from tests.support.events import Stream

UNCHANGED = "__debezium_unavailable_value"
KEYS = st.integers(1, 6)
STEPS = st.one_of(
    st.tuples(st.just("write"), KEYS),
    st.tuples(st.just("write"), KEYS),
    st.tuples(st.just("write_leaving_note"), KEYS),
    st.tuples(st.just("write_in_the_same_millisecond"), KEYS),
    st.tuples(st.just("write_after_a_lock_wait"), KEYS),
    st.tuples(st.just("delete"), KEYS),
    st.tuples(st.just("replay"), st.integers(1, 8)),
    st.tuples(st.just("wait"), st.sampled_from([1, 60, 86_400])),
    st.tuples(st.just("fail_over"), st.booleans()),
    st.tuples(st.sampled_from(["truncate", "add_column", "add_partition", "step_clock_back", "roll_log"])),
    st.tuples(st.just("deliver"), st.integers(0, 1000)),
    st.tuples(st.just("deliver"), st.integers(0, 1000)),
    st.tuples(st.sampled_from(["compact", "merge", "check"])),
)


class World:
    """A database, its connector, the partitions in between, and the lake."""

    def __init__(self, folder, dialect, partitions, mode):
        columns = {"id": "int32", "version": "int32", "note": "string"}
        self.stream = Stream(columns=columns, dialect=dialect, partitions=partitions)
        self.stream.file, self.stream.position = 900, 1 << (30 if dialect == "mysql" else 42)
        self.lake = Direct(folder, {"mode": mode}, merge={"file_rows": 2})
        self.rows, self.version, self.clock_error = {}, 0, 0
        self.log, self.undelivered = [], []
        self.rows = {id: self._row(id) for id in (1, 2, 3)}
        self._publish(*self.stream.snapshot(list(self.rows.values())))
        self.write(1)
        self.log = []

    def write(self, id):
        op, self.rows[id] = "u" if id in self.rows else "c", self._row(id)
        self._publish(self.stream.event(op, self.rows[id]))

    def write_leaving_note(self, id):
        if id in self.rows and self.stream.dialect == "postgres":
            self.rows[id] = self._row(id) | {"note": self.rows[id]["note"]}
            self._publish(self.stream.update(**self.rows[id] | {"note": UNCHANGED}))

    def write_in_the_same_millisecond(self, id):
        self.stream.now -= 10
        self.write(id)

    def write_after_a_lock_wait(self, id):
        waited = 5000 * (self.stream.dialect == "mysql")
        self.stream.now, self.clock_error = self.stream.now - waited, self.clock_error + waited
        self.write(id)
        self.stream.now, self.clock_error = self.stream.now + waited, self.clock_error - waited

    def delete(self, id):
        if self.rows.pop(id, None):
            record = self.stream.delete(id=id)
            self._publish(record, record._replace(value=None))

    def truncate(self):
        self.rows.clear()
        self._publish(self.stream.truncate())

    def add_column(self):
        name = f"extra{len(self.stream.columns)}"
        self.stream.columns[name] = {"type": "int32", "default": 7}
        self.rows = {id: row | {name: 7} for id, row in self.rows.items()}
        self.write(1)

    def add_partition(self):
        self.stream.partitions += 1

    def wait(self, seconds):
        self.stream.now += 1000 * seconds

    def step_clock_back(self):
        self.clock_error -= 60_000

    def roll_log(self):
        if self.stream.dialect == "mysql":
            self.stream.file, self.stream.position = self.stream.file + 1, 4

    def fail_over(self, new_server):
        """To a server whose log is far behind in its numbering."""
        self.stream.now += 20_000
        self.stream.server += new_server
        self.stream.file -= 20
        self.stream.position -= (1 << 35) * (self.stream.dialect == "postgres")
        self.log = []
        self.write(1)

    def replay(self, count):
        self.stream.now += 1000
        for record in self.log[-count:]:
            key = record.key and json.loads(record.key)["payload"]
            moved = sum(json.dumps(key, separators=(",", ":")).encode()) % self.stream.partitions
            self.undelivered.append(self._stamped(record._replace(partition=moved)))

    def deliver(self, luck):
        """Each partition gets as far as it happens to."""
        dice, batch = random.Random(luck), []
        for partition in dice.sample(range(self.stream.partitions), self.stream.partitions):
            waiting = [at for at, record in enumerate(self.undelivered) if record.partition == partition]
            taken = waiting[: dice.choice([0, len(waiting), dice.randint(0, len(waiting))])]
            batch += [self.undelivered[at] for at in taken]
            self.undelivered = [record for at, record in enumerate(self.undelivered) if at not in taken]
        if batch:
            assert not self.lake.ingest(batch)

    def compact(self):
        self.lake.compact()

    def merge(self):
        try:
            self.lake.merge()
        except Exception as error:  # an unchanged value may come before the partition that holds it
            assert self.undelivered and "left unchanged" in str(error), error

    def check(self):
        if self.undelivered:
            assert not self.lake.ingest(self.undelivered)
            self.undelivered = []
        assert self.lake.live() == self.rows

    def _row(self, id):
        self.version += 1
        extra = dict.fromkeys(list(self.stream.columns)[3:], self.version if self.version % 3 else None)
        return {"id": id, "version": self.version, "note": f"note {self.version}"} | extra

    def _publish(self, *records):
        self.log += records
        self.undelivered += map(self._stamped, records)

    def _stamped(self, record):
        if record.value is None:
            return record
        message = json.loads(record.value)
        message["payload"]["ts_ms"] = self.stream.now + self.clock_error
        return record._replace(value=json.dumps(message, separators=(",", ":")).encode())


@seed(int(os.environ.get("MODEL_SEED", "1")))
@settings(
    max_examples=int(os.environ.get("MODEL_EXAMPLES", "40")),
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    dialect=st.sampled_from(["mysql", "postgres"]),
    partitions=st.integers(1, 3),
    mode=st.sampled_from(["upsert", "upsert", "history"]),
    steps=st.lists(STEPS, min_size=15, max_size=50),
)
def test_the_lake_equals_a_dictionary(dialect, partitions, mode, steps):
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder), dialect, partitions, mode)
        for name, *arguments in steps:
            getattr(world, name)(*arguments)
        world.check()
        world.lake.compact()
        world.lake.merge()
        assert world.lake.merged() == world.lake.live() == world.rows
