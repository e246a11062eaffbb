"""Where a table goes on reading, and whether Kafka still holds all that follows."""

from dataclasses import dataclass

from lakefeed import clock
from lakefeed.errors import Conflict
from lakefeed.lake.raw import Change, RawTable
from lakefeed.lake.raw_state import Gap, RawState, gap_error
from lakefeed.sources.kafka import Cluster, Partition


@dataclass
class Resumption:
    offsets: dict[Partition, int]
    topic_ids: dict[str, str | None]
    at_end: bool


def resume(raw: RawTable, cluster: Cluster, partitions: list[Partition]) -> Resumption:
    """Records where each partition starts, or the gap that keeps the table from going on."""
    # Read before the ends, or another replica's newer offsets would look like those of a topic made again.
    seen = {partition: raw.state.offset(*partition) for partition in partitions}
    ids = {topic: cluster.topic_id(topic) for topic in {topic for topic, _ in partitions}}
    # A topic's partitions all start in one commit, whoever reads them, so one that shows up later is really new.
    first_read = [(topic, n) for topic in ids if topic not in raw.state.offsets for n in cluster.partitions_of(topic)]
    starts, ends = cluster.starts({*partitions, *first_read}), cluster.ends(partitions)

    def settle(state: RawState) -> Change | None:
        if any(state.offset(*partition) != offset for partition, offset in seen.items() if offset is not None):
            raise Conflict(f"Another process moved the offsets of {raw.name}.")
        if state.open_gaps():
            return None
        before = repr((state.offsets, state.topic_ids, state.gaps))
        _step_over(state, starts)
        for topic, number in [partition for partition in first_read if partition[0] not in state.offsets]:
            state.offsets.setdefault(topic, {})[number] = starts[topic, number]
            if starts[topic, number] > 0 and topic not in state.missing_start:
                state.missing_start.append(topic)
        for partition in partitions:
            topic, number = partition
            if topic not in state.offsets:
                raise Conflict(f"{raw.name} was reset.")
            known = (starts[partition], ends[partition], ids[topic])
            state.offsets[topic].setdefault(number, 0)
            # Another replica may have begun the partition since the ends were read.
            if (seen[partition] is not None or not state.offset(*partition)) and (
                cause := _loss(state, partition, *known)
            ):
                state.gaps.append(_gap(cluster, partition, cause, *known))
        if not state.open_gaps():
            _step_over(state, starts)  # a load has made up for them already
            state.topic_ids |= {topic: id for topic, id in ids.items() if id}
        return Change() if before != repr((state.offsets, state.topic_ids, state.gaps)) else None

    raw.update(settle)
    if gaps := raw.state.open_gaps():
        raise gap_error(raw.name, gaps)
    offsets = {partition: raw.state.offset(*partition) or 0 for partition in partitions}
    return Resumption(offsets, ids, all(offsets[partition] >= ends[partition] for partition in partitions))


def _loss(state: RawState, partition: Partition, start: int, end: int, topic_id: str | None) -> str | None:
    topic, number = partition
    stored = state.offset(topic, number) or 0
    if topic_id and state.topic_ids.get(topic, topic_id) != topic_id:
        return f"The topic {topic} was deleted and made again, so its unread records are lost."
    if stored > end:
        return f"{topic}[{number}] ends at offset {end}, before the stored {stored}: it was made again or truncated."
    if stored < start:
        return f"Offsets {stored} to {start - 1} of {topic}[{number}] were removed by retention before they were read."
    return None


def _gap(cluster: Cluster, partition: Partition, cause: str, start: int, end: int, topic_id: str | None) -> Gap:
    now = clock.now_ms()
    first = next((message.timestamp()[1] for message in cluster.read(partition, start, end)), now)
    return Gap(*partition, cause, start, min(first, now) if first > 0 else now, end, now, topic_id)


def _step_over(state: RawState, starts: dict[Partition, int]) -> None:
    state.blind = state.blind_spans()
    for gap in state.gaps:
        offsets = state.offsets.setdefault(gap.topic, {})
        if gap.topic_id and state.topic_ids.get(gap.topic, gap.topic_id) != gap.topic_id:
            state.topic_ids[gap.topic] = gap.topic_id
            offsets.clear()
        offset = gap.resume
        if state.loaded_ms(gap.topic) >= gap.noticed_ms:  # retention went on, over records that the load covers
            offset = max(offset, min(starts.get((gap.topic, gap.partition), 0), gap.end))
        offsets[gap.partition] = offset
    state.gaps = []
