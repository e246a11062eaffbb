"""One random history: what happens to the database and the connector, and how Kafka then delivers it."""

import random
from collections import Counter

from tests.end_to_end.simulator.connector import Connector
from tests.end_to_end.simulator.database import FILE, Database, Server

KEYS = range(1, 9)
SKEWS_MS = [0, 800, -800, 120_000, -120_000, -3_600_000]
WAITS_MS = [0, 0, 0, 1500, 360_000]
# Each history has the first three, and leaves out about half of the others.
STEPS = {
    "write": 10,
    "stream": 8,
    "wait": 3,
    "begin_long_transaction": 2,
    "go_on": 3,
    "write_on_another_server": 2,
    "write_compressed": 2,
    "write_other_tables": 2,
    "restart": 2,
    "fail_over": 1.5,
    "add_partition": 1,
    "snapshot": 0.7,
    "read_incrementally": 0.7,
    "truncate": 1,
}


class Clock:
    def __init__(self):
        self.now_ms = 1_772_366_400_000

    def pass_ms(self, ms):
        self.now_ms += ms


class History:
    weights = STEPS

    def __init__(self, seed):
        self.seed, self.dice, self.clock = seed, (dice := random.Random(seed)), Clock()
        self._set_up()
        self.steps = Counter()
        if dice.random() < 0.7:
            self.write()
            self.snapshot()
        names = [name for at, name in enumerate(self.weights) if at < 3 or dice.random() < 0.6]
        self._compares_partitions = "truncate" in names or "add_partition" in names
        # One in fifty is long enough for the older part of the log to be remembered only roughly.
        length = dice.randint(300, 600) if dice.random() < 0.02 else dice.randint(10, 60)
        for name in dice.choices(names, [self.weights[name] for name in names], k=length):
            self.clock.pass_ms(dice.choice([0, 1, 30, 700]))
            self.steps[name] += 1
            getattr(self, name)()
        self.database.commit_all()
        self.connector.stream()
        self.lagging = dice.random() < 0.5
        if dice.random() < 0.4:
            self._restart_and_cut()
        self.batches = self._batches()

    def _set_up(self):
        dice = self.dice
        self.dialect = dice.choice(["mysql", "postgres"])
        self.database = Database(dice, self.clock, self.dialect)
        lsn_only, truncate_events = (
            self.dialect == "postgres" and dice.random() < 0.2,
            self.dialect == "postgres" or dice.random() < 0.5,
        )
        self.connector = Connector(dice, self.clock, self.database, dice.randint(1, 3), lsn_only, truncate_events)

    def write(self, **kind):
        transaction = self.database.begin(**kind)
        for _ in range(self.dice.choice([2, 3, 4] if kind.get("compressed") else [1, 1, 2])):
            self._execute(transaction)
        self.database.commit(transaction)

    def write_on_another_server(self):
        self.write(elsewhere=True)

    def write_compressed(self):
        self.write(compressed=True)

    def write_other_tables(self):
        self.database.write_elsewhere()

    def begin_long_transaction(self):
        self._execute(self.database.begin(compressed=self.dice.random() < 0.3))

    def go_on(self):
        if self.database.open:
            self.dice.choice([self._execute, self.database.commit])(self.dice.choice(self.database.open))

    def wait(self):
        self.clock.pass_ms(self.dice.choice([1000, 60_000, 360_000, 86_400_000]))

    def stream(self):
        self.connector.stream(self.dice.choice([None, None, self.dice.randint(1, 6)]))

    def restart(self):
        self.connector.restart(self.dice.randint(1, 15), crashed=self.dice.random() < 0.3)

    def add_partition(self):
        self.clock.pass_ms(1)
        self.connector.partitions += 1

    def truncate(self):
        self.database.truncate(self.dice.choice(WAITS_MS))

    def snapshot(self):
        if len(self.database.rows) > 2 and self.dice.random() < 0.2:
            self.connector.snapshot(interrupted=True)
            self.clock.pass_ms(5000)
            self.database.write_elsewhere()
        if self.database.rows:  # that of an empty table sends nothing, and so removes nothing
            self.connector.snapshot()

    def read_incrementally(self):
        if not self.connector.lsn_only:  # or its rows would have no position at all
            self.connector.read_incrementally(self.dice.sample(KEYS, 3))

    def fail_over(self):
        dice, database, connector = self.dice, self.database, self.connector
        self.connector.stream()
        self.clock.pass_ms(dice.choice([2000, 30_000, 600_000]))
        if not database.is_mysql and dice.random() < 0.5:
            database.promote_standby(dice.choice(SKEWS_MS))
            return
        # With GTIDs the connector goes on from its last committed offset, which the new server has in another place.
        carried = dice.randint(0, min(3, len(database.log))) if database.is_mysql and dice.random() < 0.4 else 0
        carried = min(carried, connector.transactions_since_start())
        server = self._next_server()
        # A partition that was quiet does not go back. If neither the server's id nor its time is new either, its
        # records look like late ones of the old log, and nothing can order them against another partition's.
        if self._compares_partitions and (server.id == database.primary.id or not database.is_mysql):
            self.clock.pass_ms(max(WAITS_MS) + 60_000)
            server.skew_ms, carried = max(server.skew_ms, database.primary.skew_ms), 0
        database.switch_log(server, carried)
        connector.follow_new_log()
        if dice.random() < 0.25:
            self.snapshot()

    def _next_server(self):
        dice, primary = self.dice, self.database.primary
        others = [server for server in self.database.servers if server is not primary]
        if others and dice.random() < 0.3:
            server = dice.choice(others)
            server.end += dice.randint(1000, 1 << 22)
            return server
        near, far = primary.end - dice.randint(1, 6000), dice.randint(1, 90) * FILE + dice.randint(157, 1 << 24)
        # A bare LSN that goes back a little looks like an overlapping transaction, so only `sequence` can show it.
        end = near if dice.random() < 0.3 and near % FILE < 1 << 31 and not self.connector.lsn_only else far
        # A reset binlog, or another replica of the same writer, leaves the server's id and its clock as they were.
        if self.database.is_mysql and dice.random() < 0.25:
            return Server(primary.id, primary.skew_ms, end)
        return Server(len(self.database.servers) + 1, dice.choice(SKEWS_MS), end)

    def _execute(self, transaction):
        keys = self.dice.sample(KEYS, self.dice.choice([1, 1, 2, 4]))
        self.database.execute(transaction, keys, self.dice.choice(WAITS_MS))

    def _restart_and_cut(self):
        """Kafka ends while the connector is still repeating itself."""
        connector = self.connector
        connector.restart(self.dice.randint(1, 25), crashed=False)
        # A repeat that has moved to another partition may be read before its original. It then counts as new, and
        # the table is right again once the connector has finished. So it is with bare LSNs that overlap.
        may_move = self.steps["add_partition"] or self.steps["truncate"]
        connector.stream(None if (self.lagging and may_move) or connector.lsn_only else self.dice.randint(1, 25))
        # At one position only the offset decides, so the rows of a position must all come again.
        changes = connector.changes
        while (
            0 < connector.next < len(changes)
            and changes[connector.next].position == changes[connector.next - 1].position
        ):
            connector.stream(1)

    def _batches(self):
        """Each partition is read in order, as far as it happens to get. Half the histories have no laggards."""
        dice, waiting = self.dice, list(self.connector.sent)
        batches = []
        for left in range(dice.choice([1, 2, 3, 5, 8]), 0, -1):
            shared = len(waiting) if left == 1 else dice.randint(0, 2 * len(waiting) // left)
            reach = {
                partition: dice.choice([0, shared, len(waiting)]) if self.lagging and left > 1 else shared
                for partition in [None, *range(self.connector.partitions)]
            }
            batches.append([record for at, record in enumerate(waiting) if at < reach[record.partition]])
            waiting = [record for at, record in enumerate(waiting) if at >= reach[record.partition]]
        return [batch for batch in batches if batch]
