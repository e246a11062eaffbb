"""Where a table goes on reading, and whether Kafka still holds all that follows."""

from dataclasses import dataclass

from lakefeed import clock
from lakefeed.errors import Conflict
from lakefeed.kafka.cluster import KafkaCluster, LastRead, Partition
from lakefeed.kafka.losses import OffsetBreak, break_in, first_record_ms
from lakefeed.lake.raw import FileChanges, RawTable
from lakefeed.lake.raw_state import OffsetGap, RawState, gap_error


@dataclass
class Resumption:
    offsets: dict[Partition, int]
    last_read: dict[Partition, LastRead]
    topic_ids: dict[str, str | None]
    at_end: bool  # there is nothing to read yet


def resume(raw: RawTable, cluster: KafkaCluster, partitions: list[Partition]) -> Resumption:
    """Records where each partition starts, or the gap that keeps the table from going on."""
    # Read before the ends, or another replica's newer offsets would look like those of a topic made again.
    stored_offsets = {partition: raw.state.offset(*partition) for partition in partitions}
    ids = {topic: cluster.topic_id(topic) for topic in {topic for topic, _ in partitions}}
    # A topic's partitions all start in one commit, whoever reads them, so one that shows up later is really new.
    first_read = [(topic, n) for topic in ids if topic not in raw.state.offsets for n in cluster.partitions_of(topic)]
    # Read before the checks, so that an election during them leaves an older epoch, which is checked again.
    epochs = cluster.leader_epochs(partitions)
    same_topic = [at for at in partitions if raw.state.topic_ids.get(at[0]) in (None, ids[at[0]])]
    cuts = cluster.truncations(_last_read(raw.state, same_topic))
    starts, ends = cluster.starts({*partitions, *first_read}), cluster.ends(partitions)
    without_start = [partition for partition in first_read if starts[partition] > 0]
    oldest_ms = {at: first_record_ms(cluster, at, starts[at], end) for at, end in cluster.ends(without_start).items()}

    def record_starts(state: RawState) -> FileChanges | None:
        if any(
            state.offset(*partition) != offset for partition, offset in stored_offsets.items() if offset is not None
        ):
            raise Conflict(f"Another process moved the offsets of {raw.name}.")
        if state.open_gaps():
            return None
        before = _positions(state)
        _step_over_gaps(state, starts)
        if first_read and not state.offsets:
            state.first_read_ms = clock.now_ms()
        for topic, number in [partition for partition in first_read if partition[0] not in state.offsets]:
            state.offsets.setdefault(topic, {})[number] = starts[topic, number]
            if (topic, number) in oldest_ms:
                if topic not in state.missing_start:
                    state.missing_start.append(topic)
                state.retained_ms[topic] = max(state.retained_ms.get(topic, 0), oldest_ms[topic, number])
        for partition in partitions:
            topic, number = partition
            if topic not in state.offsets:
                raise Conflict(f"{raw.name} was reset.")
            offset = state.offsets[topic].setdefault(number, 0)
            if stored_offsets[partition] is None and offset:
                continue  # It starts here, or another replica has begun it since the ends were read.
            lost = break_in(
                partition,
                stored=offset,
                stored_id=state.topic_ids.get(topic),
                start=starts[partition],
                end=ends[partition],
                topic_id=ids[topic],
                cut=cuts.get(partition),
            )
            if lost:
                state.gaps.append(_gap(cluster, partition, lost, ends[partition], ids[topic]))
                offset = lost.resume
                state.leader_epochs.get(topic, {}).pop(number, None)
            if offset and partition in epochs:  # The present leader's log reaches that far.
                state.leader_epochs.setdefault(topic, {})[number] = (offset - 1, epochs[partition])
        if not state.open_gaps():
            _step_over_gaps(state, starts)  # a load has made up for them already
            state.topic_ids |= {topic: id for topic, id in ids.items() if id}
        return FileChanges() if before != _positions(state) else None

    raw.update(record_starts)
    if gaps := raw.state.open_gaps():
        raise gap_error(raw.name, gaps)
    offsets = {partition: raw.state.offset(*partition) or 0 for partition in partitions}
    at_end = all(offsets[partition] >= ends[partition] for partition in partitions)
    # Reading starts after the last record, which is only possible while retention has left what follows it.
    last_read = {at: last for at, last in _last_read(raw.state, partitions).items() if last[0] + 1 >= starts[at]}
    return Resumption(offsets, last_read, ids, at_end)


def _last_read(state: RawState, partitions: list[Partition]) -> dict[Partition, LastRead]:
    stored = {(topic, number): state.leader_epochs.get(topic, {}).get(number) for topic, number in partitions}
    return {partition: last for partition, last in stored.items() if last}


def _positions(state: RawState) -> str:
    """A copy, as text, of all that `resume` may change. If it stays the same, nothing is committed."""
    return repr((state.offsets, state.leader_epochs, state.topic_ids, state.gaps))


def _gap(cluster: KafkaCluster, partition: Partition, lost: OffsetBreak, end: int, topic_id: str | None) -> OffsetGap:
    resume_ms = first_record_ms(cluster, partition, lost.resume, end)
    return OffsetGap(*partition, lost.cause, lost.resume, resume_ms, end, noticed_ms=clock.now_ms(), topic_id=topic_id)


def _step_over_gaps(state: RawState, starts: dict[Partition, int]) -> None:
    """Moves the offsets past the gaps, which a snapshot has made up for, and keeps only their spans of time."""
    state.lost_intervals = state.all_lost_intervals()
    for gap in state.gaps:
        offsets = state.offsets.setdefault(gap.topic, {})
        if gap.topic_id and state.topic_ids.get(gap.topic, gap.topic_id) != gap.topic_id:
            state.topic_ids[gap.topic] = gap.topic_id
            offsets.clear()
            state.leader_epochs.pop(gap.topic, None)
        offset = gap.resume
        if state.loaded_ms(gap.topic) >= gap.noticed_ms:  # retention went on, over records that the load covers
            offset = max(offset, min(starts.get((gap.topic, gap.partition), 0), gap.end))
        offsets[gap.partition] = offset
    state.gaps = []
