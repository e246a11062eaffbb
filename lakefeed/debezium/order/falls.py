"""Finds a change of log that no single partition shows: a record lies below one that was sent before it.

That alone proves nothing. The connector's clock may have been set back, and a restart sends late what one partition
had missed. So something else must show that the record cannot be of the same log.
"""

import numpy as np

from lakefeed.debezium.order import order_bytes
from lakefeed.debezium.order.marks import Marks, Read, just_below, same_file
from lakefeed.debezium.order.restarts import Restarts
from lakefeed.model.arrays import Flags, Ints

_NEVER = 1 << 62


def falls_between_partitions(marks: Marks, lsn_only: Flags, restarts: Restarts) -> tuple[Ints, Ints]:
    """Among the marks of one epoch: the highest before each fall, and the fallen, as indexes."""
    in_turn = np.argsort(marks.clock_ms, kind="stable")
    sent = marks.take(in_turn)
    highest = order_bytes.highest_so_far(sent.position)
    previous = np.searchsorted(sent.clock_ms, sent.sent_ms) - 1  # the last that was surely sent before each
    fallen = np.flatnonzero((previous >= 0) & (sent.position < sent.position[highest[previous]]))
    if not len(fallen):
        return fallen, fallen
    previous = previous[fallen]
    top = highest[previous]
    low, high = sent.take(fallen), sent.take(top)

    newer = (low.source_ms > np.maximum.accumulate(sent.source_ms)[previous]) & (low.read != Read.INCREMENTAL)
    # A snapshot starts at the end of its log. Nothing sent before it lies above it, and nothing sent after it below.
    last_snapshot = np.maximum.accumulate(np.where(sent.in_snapshot, sent.position, 0))[previous]
    by_snapshot = low.in_snapshot | (low.position < last_snapshot)
    of_another_log = newer | _of_another_server(sent, fallen, high) | _out_of_commit_order(sent, low)

    # Overlapping transactions show themselves by the LSNs soon passing their highest again.
    regained = np.maximum.accumulate(sent.position[::-1])[::-1][fallen] > high.position
    overlapping = (
        (lsn_only[in_turn[fallen]] | lsn_only[in_turn[top]]) & regained & just_below(low.position, high.position)
    )
    proven = by_snapshot | (of_another_log & ~overlapping & ~restarts.explain(high, low))
    proven &= ~_seen_before(sent, fallen) & ~_may_be_a_long_statement(sent, high, low)
    return in_turn[top[proven]], in_turn[fallen[proven]]


def _seen_before(sent: Marks, fallen: Ints) -> Flags:
    """A repeat at its partition's latest position is no sign of anything."""
    positions, position = np.unique(sent.position, return_inverse=True)
    others = np.setdiff1d(np.arange(sent.size), fallen)
    first_ms, last_ms = np.full(len(positions), _NEVER), np.full(len(positions), -1)
    np.minimum.at(first_ms, position[others], sent.source_ms[others])
    np.maximum.at(last_ms, position[others], sent.source_ms[others])
    source_ms = sent.source_ms[fallen]
    found: Flags = (first_ms[position[fallen]] <= source_ms) & (source_ms <= last_ms[position[fallen]])
    return found


def _of_another_server(sent: Marks, fallen: Ints, high: Marks) -> Flags:
    """Several writers may share one binlog, so it takes a server that is new, or another file as well."""
    servers, first = np.unique(sent.server, return_index=True)
    is_new = np.isin(fallen, np.sort(first[servers != 0])[1:])
    low = sent.take(fallen)
    differ = (low.server != high.server) & (low.server != 0) & (high.server != 0)
    found: Flags = is_new | (differ & ~same_file(low.position, high.position))
    return found


def _out_of_commit_order(sent: Marks, low: Marks) -> Flags:
    """PostgreSQL, which names no server, stamps its commits in the order of its log."""
    commits = sent.take(sent.read == Read.STREAM)
    commits = commits.take(np.argsort(commits.position))
    latest_below = np.append(0, np.maximum.accumulate(commits.source_ms))
    earliest_above = np.append(np.minimum.accumulate(commits.source_ms[::-1])[::-1], _NEVER)
    too_early = low.source_ms < latest_below[np.searchsorted(commits.position, low.position)]
    too_late = low.source_ms > earliest_above[np.searchsorted(commits.position, low.position, "right")]
    found: Flags = (low.server == 0) & (low.read == Read.STREAM) & (too_early | too_late)
    return found


def _may_be_a_long_statement(sent: Marks, high: Marks, low: Marks) -> Flags:
    """Where the connector's time only follows the source's, MySQL's long statement seems to have been sent early."""
    lag_ms = np.sort(sent.sent_ms - sent.source_ms)[sent.size // 2]
    one_clock = (high.sent_ms - high.source_ms == lag_ms) & (low.sent_ms - low.source_ms == lag_ms)
    nearby = just_below(low.position, high.position)
    found: Flags = one_clock & (high.server != 0) & (high.read == Read.STREAM) & nearby
    return found
