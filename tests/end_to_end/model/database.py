"""The truth: a table as a dictionary, and the list of its changes. It shares no code with lakefeed."""

from dataclasses import dataclass, replace

DAY_MS = 86_400_000
DEFAULT = 7  # of every added column
# Far enough ahead that the lake's files look old by their real times, so that compaction does delete them.
START_MS = 43_900 * DAY_MS + DAY_MS // 2


@dataclass(frozen=True, eq=False)
class Change:
    op: str  # as Debezium names them: r, c, u, d or t
    id: int | None
    row: dict | None
    columns: tuple
    stamp_ms: int  # MySQL stamps the start of the statement
    file: int
    position: int
    previous_commit: int
    server: int
    failovers: int  # how many came before it
    leaves_note: bool = False
    logged: bool = True


class Database:
    def __init__(self, dialect, whole_seconds):
        self.dialect, self._tick_ms = dialect, 1000 if whole_seconds and dialect == "mysql" else 1
        self.now, self.server, self.failovers = START_MS, 1, 0
        self.file, self.position = 900, 1 << (30 if dialect == "mysql" else 42)
        self.columns, self._version = ("id", "version", "note"), 0
        self.rows, self.changes = {}, []
        for id in (1, 2, 3):
            self._apply("r", id, self._new_row(id))

    @property
    def end_of_log(self):
        """Just past the last commit."""
        return self.position + 50

    def write(self, id, waited_ms=0, leaves_note=False, logged=True):
        row = self._new_row(id) | ({"note": self.rows[id]["note"]} if leaves_note else {})
        self._apply("u" if id in self.rows else "c", id, row, waited_ms, leaves_note=leaves_note, logged=logged)

    def delete(self, id, waited_ms=0, logged=True):
        if id in self.rows:
            self._apply("d", id, None, waited_ms, logged=logged)

    def truncate(self):
        self._apply("t", None, None)

    def add_column(self):
        self.columns += (f"extra{len(self.columns)}",)
        self.rows = _widened(self.rows, self.columns)

    def roll_log(self):
        if self.dialect == "mysql":
            self.file, self.position = self.file + 1, 4

    def fail_over(self, new_server, log_is_behind):
        """To a server that has all the rows, and a log whose numbering is far off."""
        direction = -1 if log_is_behind else 1
        self.server += new_server
        self.failovers += 1
        self.file += 23 * direction
        self.position += (1 << 35) * direction * (self.dialect == "postgres")

    def log_again(self, changes):
        """A MySQL replica has the primary's changes in its own binlog, with their times and server id."""
        for change in changes:
            self.position += 100
            moved = replace(change, file=self.file, position=self.position, failovers=self.failovers)
            self.changes[self.changes.index(change)] = moved

    def late_changes(self, cutoff_ms):
        """Those that are stamped before the cutoff, and follow one that is not. Nothing shows that they will come."""
        first = next((at for at, change in enumerate(self.changes) if change.stamp_ms >= cutoff_ms), len(self.changes))
        return [change for change in self.changes[first:] if change.stamp_ms < cutoff_ms]

    def rows_at(self, cutoff_ms, without=()):
        """Every key's latest change among those that are stamped before the cutoff."""
        rows, columns = {}, ()
        for change in self.changes:
            if change.stamp_ms < cutoff_ms and change not in without:
                rows = _after(rows, change)
                columns = change.columns if change.row else columns
        return _widened(rows, columns)

    def _new_row(self, id):
        self._version += 1
        extra = dict.fromkeys(self.columns[3:], self._version if self._version % 3 else None)
        return {"id": id, "version": self._version, "note": f"note {self._version}"} | extra

    def _apply(self, op, id, row, waited_ms=0, leaves_note=False, logged=True):
        previous_commit = self.position + 40
        self.position += 100 * (logged and op != "r")
        stamp_ms = (self.now - waited_ms) // self._tick_ms * self._tick_ms
        place = self.file, self.position, previous_commit, self.server, self.failovers
        self.changes.append(Change(op, id, row, self.columns, stamp_ms, *place, leaves_note, logged))
        self.rows = _after(self.rows, self.changes[-1])


def _after(rows, change):
    kept = {id: row for id, row in rows.items() if change.op != "t" and id != change.id}
    return kept | ({change.id: change.row} if change.row else {})


def _widened(rows, columns):
    return {id: dict.fromkeys(columns, DEFAULT) | row for id, row in rows.items()}
