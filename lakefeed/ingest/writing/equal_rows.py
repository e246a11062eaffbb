"""Tells the equal rows of a table without a key from the connector's repeats. docs/append.md gives the rule.

A *group* is the records with one place in the log, source time and server, such as one page of a COPY. A *sending* is
those of a group that the connector sent in one go. A sending has each of the group's rows at most once, so a row
exists as often as the fullest sending has it. That holds if a sending is known to be whole, or to start at the group's
first row; a connector can also resume in the middle of a group.

Only the connector's times join records into sendings, so the partitions may be read in any order.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, groupby, pairwise

from lakefeed.debezium.decoding.keyless import Fingerprint
from lakefeed.model.position import BINLOG_FILE_SHIFT

RESTART_MS = 1000  # A connector hardly stops and starts again in less.
_QUICKEST_RESTART_MS = 100

_PAUSED = "may be a repeat, or a further equal row at its log position, since the connector paused between the two"
_RESHAPED = "has the log position of an earlier record and other columns, so it may be that record's repeat"
_OTHER_LOG = "may be a repeat from another server's log, or a further equal row, since only its log position differs"

_Row = tuple[str, str]  # `Fingerprint.number` and the digest


@dataclass(slots=True, eq=False)
class Sighting:
    """One record, in raw or in the batch. Its times are compared with those of all the records of its shard."""

    number: int | None  # its index in the batch; None if it is stored
    counts: bool  # False for a repeat
    fingerprint: Fingerprint
    schema_id: str | None
    epoch: bytes
    sent_ms: int
    tick: int  # rises by one with each distinct `sent_ms`
    run: int  # rises with each pause that is long enough for a restart
    partition: int
    stretch: int  # rises whenever its partition goes on to another group
    beside_earlier: bool  # an earlier group was sent in its millisecond
    beside_later: bool

    @property
    def row(self) -> _Row:
        return self.fingerprint.number, self.fingerprint.digest


def find_repeats(sightings: Sequence[Sighting]) -> dict[int, str]:
    """Sets `counts` of the batch's records. All have one shard, source time and server, and are sorted by `sent_ms`.

    Returns the batch's records that are in doubt, each with the cause.
    """
    groups, doubts = defaultdict[str, list[Sighting]](list), dict[int, str]()
    for sighting in sightings:
        groups[sighting.fingerprint.place].append(sighting)
    for group in groups.values():
        if len(group) > 1 and (new := [own.number for own in group if own.number is not None]):
            doubts |= dict.fromkeys(new, cause) if (cause := _count(group)) else {}
    return dict.fromkeys(_sent_from_another_log(sightings), _OTHER_LOG) | doubts


def _count(group: list[Sighting]) -> str | None:
    # Where the connector identifies each change, equal records are repeats however soon they follow each other.
    is_exact = all(own.fingerprint.identifies_change for own in group)
    sendings = [[group[0]]]
    for before, own in pairwise(group):
        if own.tick > before.tick + 1 or own.run != before.run:
            sendings.append([])
        sendings[-1].append(own)
    tallies = list(map(_tally, sendings))
    uncounted = Counter[_Row]()
    for tally in tallies:
        uncounted |= Counter(tally.keys()) if is_exact else tally
    uncounted.subtract(own.row for own in group if own.number is None and own.counts)
    for own in group:
        if own.number is not None:
            own.counts = uncounted[own.row] > 0
            uncounted[own.row] -= 1

    if len({own.schema_id for own in group if own.counts}) > 1:
        return _RESHAPED
    if is_exact:
        return None
    if any(map(_may_hide_a_restart, sendings)):
        return _PAUSED
    for one, other in combinations(range(len(sendings)), 2):
        last, first = sendings[one][-1], sendings[other][0]
        # Another group came between the two, so the connector had finished this one, or has gone back before it.
        went_back = last.beside_later or first.beside_earlier or _has_gap(sendings[one : other + 1])
        if not (went_back or _is_plain_repeat(tallies[one], tallies[other])):
            return _PAUSED
    return None


def _tally(sending: list[Sighting]) -> Counter[_Row]:
    """A partition that comes back to a group within one sending holds a copy, made by a producer that tried again."""
    stretches = defaultdict[tuple[int, int], Counter[_Row]](Counter)
    for own in sending:
        stretches[own.partition, own.stretch][own.row] += 1
    partitions = defaultdict[int, Counter[_Row]](Counter)
    for (partition, _), rows in stretches.items():
        partitions[partition] |= rows
    return sum(partitions.values(), Counter())


def _may_hide_a_restart(sending: list[Sighting]) -> bool:
    """True if a short pause cuts it into two equal halves."""
    first, second = sending[: len(sending) // 2], sending[len(sending) // 2 :]
    return (
        bool(first)
        and second[0].sent_ms - first[-1].sent_ms >= _QUICKEST_RESTART_MS
        and _tally(first) == _tally(second)
    )


def _has_gap(sendings: list[list[Sighting]]) -> bool:
    return any(later[0].tick > earlier[-1].tick + 1 for earlier, later in pairwise(sendings))


def _is_plain_repeat(one: Counter[_Row], other: Counter[_Row]) -> bool:
    """For two sendings with only a pause between them: whether the rows that they share are repeats.

    The pause may also be a stall in the middle of one sending, which then had equal rows on both sides of it.
    """
    if one.keys().isdisjoint(other) or (one == other and len(one) > 1):
        return True
    if max((one | other).values()) > 1:
        return False
    indexes = [index for index, _ in one | other]
    return len(set(indexes)) == len(indexes) or one <= other or other <= one


def _sent_from_another_log(sightings: Iterable[Sighting]) -> Iterator[int]:
    """After a failover, the connector repeats a transaction under the positions that the new server has for it."""
    twins = defaultdict[tuple[str, str], list[Sighting]](list)
    for own in sightings:
        twins[own.fingerprint.digest, own.fingerprint.transaction].append(own)
    for (_, transaction), alike in twins.items():
        runs = [list(run) for _, run in groupby(alike, lambda own: own.run)]
        for one, other in combinations(runs, 2):
            if {own.fingerprint.place for own in one}.isdisjoint(own.fingerprint.place for own in other) and (
                transaction or _log_file(one[-1]) != _log_file(other[0])
            ):
                yield from (own.number for own in (*one, *other) if own.number is not None and own.counts)


def _log_file(sighting: Sighting) -> tuple[bytes, int]:
    return sighting.epoch, int(sighting.fingerprint.place) >> BINLOG_FILE_SHIFT
