"""Opens a snapshot that shows exactly the rows up to an LSN, without a lock that would hold up a writer.

A row has its LSN long before its commit. So the snapshot must be taken in an instant in which no transaction is writing
the table, and none commits that might have been.
"""

from collections.abc import Callable

from lakefeed.connectors.sql_source import Row

# A CASE fixes the order: the snapshot, the LSN, the locks, and then the commits that may have released one.
_QUIET_LSN = """
PREPARE quiet_lsn AS SELECT CASE
    WHEN lsn IS NULL THEN NULL
    WHEN pg_is_in_recovery() THEN CASE WHEN txid_snapshot_xmin(seen) = ({next_transaction}) THEN lsn END
    WHEN EXISTS ({writers}) THEN NULL
    WHEN NOT EXISTS (
        SELECT FROM (
            SELECT txid_snapshot_xip(seen)
            UNION ALL SELECT generate_series(txid_snapshot_xmax(seen), ({next_transaction}) - 1)
        ) AS unseen(id) WHERE txid_status(id) = 'committed'
    ) THEN lsn END
FROM (
    SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END - '0/0',
        txid_current_snapshot() OFFSET 0
) AS noted(lsn, seen)
"""


class QuietInstant:
    """The statement is prepared, since planning it would take longer than a busy server stays quiet."""

    def __init__(self, query: Callable[[str], list[Row]], table: str, writers: str, next_transaction: str) -> None:
        self._query, self._table = query, table
        query(_QUIET_LSN.format(writers=writers, next_transaction=next_transaction))

    def begin(self) -> int | None:
        """The LSN of the next record, with the transaction left open; or None if the instant was not quiet."""
        # A TRUNCATE or a rewrite would hide rows from an older snapshot. Every SELECT takes this lock.
        self._query(f"BEGIN ISOLATION LEVEL REPEATABLE READ; LOCK TABLE {self._table} IN ACCESS SHARE MODE")
        [(lsn,)] = self._query("EXECUTE quiet_lsn")
        if lsn is None:
            self._query("ROLLBACK")
        return None if lsn is None else int(lsn)
