"""One random history of SQL Server, Oracle or MongoDB."""

from tests.end_to_end.simulator.commit_logs import KINDS
from tests.end_to_end.simulator.history import KEYS, SKEWS_MS, STEPS, WAITS_MS, History

_COMMON = {
    name: weight for name, weight in STEPS.items() if name not in ("write_on_another_server", "write_compressed")
}
_OWN = {
    "sqlserver": {"truncate": 0, "update_deferred": 2},  # A table under change data capture cannot be truncated.
    "oracle": {},
    "mongodb": {"truncate": 0},
}


class CommitHistory(History):
    def __init__(self, seed, dialect):
        self.dialect = dialect
        self.weights = _COMMON | {"snapshot_blocking": 0.5} | _OWN[dialect]
        self.weights = {name: weight for name, weight in self.weights.items() if weight}
        super().__init__(seed)

    def _set_up(self):
        database, connector = KINDS[self.dialect]
        self.database = database(self.dice, self.clock, self.dialect)
        self.connector = connector(self.dice, self.clock, self.database)
        # Changes with and without positions are mixed here, which only a single partition orders in every case.
        if self.connector.form == "1.9":
            self.connector.partitions = 1
            self.weights = {name: weight for name, weight in self.weights.items() if name != "add_partition"}

    def update_deferred(self):
        transaction = self.database.begin()
        self.database.update_deferred(transaction)
        self.database.commit(transaction)

    def add_partition(self):
        # The halves of a deferred update share their place, so a key must not change its partition between them.
        connector, changes = self.connector, self.connector.changes
        while self.dialect == "sqlserver" and connector.next < len(changes) and changes[connector.next].op == "c":
            connector.stream(1)
        # So do a blocking snapshot's rows and the changes of its last block, which the stream sends after it.
        if self.dialect == "sqlserver" and self.steps["snapshot_blocking"]:
            connector.stream()
        super().add_partition()
        connector.was_disturbed = True

    def snapshot_blocking(self):
        if self.database.rows:
            self.connector.snapshot(blocking=True)

    def read_incrementally(self):
        self.connector.read_incrementally(self.dice.sample(KEYS, 3))

    def fail_over(self):
        """To a standby with the same log and its own clock, or to a restored database, whose log goes back."""
        self.connector.stream()
        self.clock.pass_ms(self.dice.choice([2000, 30_000, 600_000]))
        if self.dialect == "mongodb" or self.dice.random() < 0.5:
            skew_ms = self.dice.choice(SKEWS_MS)
            # MongoDB's positions follow the clock. If only a new partition sees that go back, its records look like
            # late ones, and nothing can order them against another partition's.
            if self.dialect == "mongodb" and self._compares_partitions:
                skew_ms = max(skew_ms, self.database.primary.skew_ms)
            self.database.promote_standby(skew_ms)
            return
        self.clock.pass_ms(max(WAITS_MS) - min(SKEWS_MS) + max(SKEWS_MS))  # A restore takes longer than clocks differ.
        self.database.go_back()
        self.connector.was_disturbed = True
        self.connector.follow_new_log()
        if self.dice.random() < 0.5:
            self.snapshot()

    def _batches(self):
        # Records with and without positions compare between partitions only if those are read in step.
        self.lagging = self.lagging and not self.connector.lacks_positions
        return super()._batches()

    def _restart_and_cut(self):
        connector = self.connector
        connector.restart(self.dice.randint(1, 25), crashed=False)
        first, end = connector.next, len(connector.changes)
        # After a blocking snapshot the stream goes back, and so what it repeats from there on counts as new.
        may_move = self.steps["add_partition"] or self.steps["truncate"]
        must_finish = (self.lagging and may_move) or self.steps["snapshot_blocking"]
        connector.stream(None if must_finish else self.dice.randint(1, 25))
        if not all(map(connector.shows_repeat, range(first, min(connector.next, end)))):
            connector.stream()
