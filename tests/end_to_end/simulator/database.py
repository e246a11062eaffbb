"""One table of a MySQL or PostgreSQL cluster: its rows, its open transactions and the log of its primary."""

from dataclasses import dataclass, field, replace

FILE = 1 << 32


@dataclass
class Change:
    op: str
    key: int | None
    value: int | None
    stamp_ms: int  # by the clock of the server that made it
    server: int
    statement: int
    position: int = 0  # MySQL's file and offset, or PostgreSQL's LSN
    row: int = 0
    commit: int = 0  # where its transaction ends in the log
    old_value: int | None = None
    logged: object = None  # what else the log has of it, in `commit_logs`


@dataclass
class Server:
    id: int
    skew_ms: int
    end: int  # of its log


@dataclass
class Transaction:
    writer: Server
    compressed: bool
    changes: list[Change] = field(default_factory=list)
    rows: dict[int, int | None] = field(default_factory=dict)  # those that it has locked, as it sees them


class Database:
    def __init__(self, dice, clock, dialect):
        self.dice, self.clock, self.is_mysql = dice, clock, dialect == "mysql"
        self.rows, self.open, self._counter = {}, [], 0
        self.primary = Server(1, 0, dice.randint(20, 60) * FILE + dice.randint(1 << 20, 1 << 24))
        self.servers = [self.primary]
        # Their transactions reach the primary by replication, with their own id and time.
        self.other_writers = [Server(90 + n, dice.choice([0, -1500, 1500, 40_000]), 0) for n in range(2)]
        self.log = []  # committed transactions

    def time_ms(self, server=None):
        return self.clock.now_ms + (server or self.primary).skew_ms

    def begin(self, elsewhere=False, compressed=False):
        writer = self.dice.choice(self.other_writers) if elsewhere and self.is_mysql else self.primary
        self.open.append(Transaction(writer, compressed and self.is_mysql))
        return self.open[-1]

    def execute(self, transaction, keys, waited_ms=0):
        """One statement. It leaves out the rows that another transaction has locked."""
        locked = {key for other in self.open if other is not transaction for key in other.rows}
        deletes, statement = self.dice.random() < 0.3, self._next()
        started_ms = self.time_ms(transaction.writer) - waited_ms
        for key in (key for key in keys if key not in locked):
            old_value = transaction.rows.get(key, self.rows.get(key))
            op = "c" if old_value is None else "d" if deletes else "u"
            transaction.rows[key] = None if op == "d" else self._next()
            change = Change(op, key, transaction.rows[key], started_ms, transaction.writer.id, statement)
            change.old_value = old_value
            change.position = 0 if self.is_mysql else self._write()
            transaction.changes.append(change)

    def commit(self, transaction):
        self.open = [other for other in self.open if other is not transaction]
        self.rows = {key: value for key, value in (self.rows | transaction.rows).items() if value is not None}
        if transaction.changes:
            self._append(transaction)

    def commit_all(self):
        for transaction in self.dice.sample(self.open, len(self.open)):
            self.commit(transaction)

    def truncate(self, waited_ms):
        self.commit_all()
        self.rows = {}
        change = Change("t", None, None, self.time_ms() - waited_ms, self.primary.id, self._next(), self._write())
        self._append(Transaction(self.primary, False, [change]))

    def write_elsewhere(self):
        """Other tables move the log on, perhaps into a new file."""
        self.primary.end += self.dice.choice([500, 20_000, 1 << 22])
        if self.is_mysql and self.dice.random() < 0.4:
            self.primary.end = (self.primary.end // FILE + 1) * FILE + 157

    def promote_standby(self, skew_ms):
        """PostgreSQL's physical standby goes on in the same log, by its own clock."""
        self.open = []
        self.primary.skew_ms = skew_ms

    def switch_log(self, server, carried):
        """To a server with a log of its own. It has logged the last `carried` transactions too, in its own places."""
        self.open, self.primary, old = [], server, self.log[len(self.log) - carried :]
        self.log = []
        if server not in self.servers:
            self.servers.append(server)
        for transaction in old:
            self._append(replace(transaction, changes=[replace(change) for change in transaction.changes]))

    def _append(self, transaction):
        changes = transaction.changes
        if self.is_mysql:
            for before, change in zip([None, *changes], changes, strict=False):
                same_statement = before and before.statement == change.statement
                change.row = before.row + 1 if same_statement else 0
                change.position = (
                    before.position if before and (same_statement or transaction.compressed) else self._write()
                )
        commit = self._write()
        for change in changes:
            change.commit = commit
            change.stamp_ms = change.stamp_ms // 1000 * 1000 if self.is_mysql else self.time_ms()
        self.log.append(transaction)

    def _write(self):
        position, self.primary.end = self.primary.end, self.primary.end + self.dice.randint(40, 400)
        return position

    def _next(self):
        self._counter += 1
        return self._counter
