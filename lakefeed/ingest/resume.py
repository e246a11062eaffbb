"""Where a table goes on reading, and whether Kafka still holds all that follows."""

from dataclasses import dataclass

from lakefeed import clock
from lakefeed.errors import Conflict
from lakefeed.lake.raw import Change, RawTable
from lakefeed.lake.raw_state import Gap, RawState, gap_error
from lakefeed.sources.kafka import Cluster, Partition
from lakefeed.sources.losses import first_record_ms, loss_of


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
    cut_off = [partition for partition in first_read if starts[partition] > 0]
    retained = {at: first_record_ms(cluster, at, starts[at], end) for at, end in cluster.ends(cut_off).items()}

    def settle(state: RawState) -> Change | None:
        if any(state.offset(*partition) != offset for partition, offset in seen.items() if offset is not None):
            raise Conflict(f"Another process moved the offsets of {raw.name}.")
        if state.open_gaps():
            return None
        before = repr((state.offsets, state.topic_ids, state.gaps))
        _step_over(state, starts)
        if first_read and not state.offsets:
            state.first_read_ms = clock.now_ms()
        for topic, number in [partition for partition in first_read if partition[0] not in state.offsets]:
            state.offsets.setdefault(topic, {})[number] = starts[topic, number]
            if (topic, number) in retained:
                state.missing_start += [topic] * (topic not in state.missing_start)
                state.retained_ms[topic] = max(state.retained_ms.get(topic, 0), retained[topic, number])
        for partition in partitions:
            topic, number = partition
            if topic not in state.offsets:
                raise Conflict(f"{raw.name} was reset.")
            known = (starts[partition], ends[partition], ids[topic])
            state.offsets[topic].setdefault(number, 0)
            # Another replica may have begun the partition since the ends were read.
            if (seen[partition] is not None or not state.offset(*partition)) and (
                cause := loss_of(partition, state.offsets[topic][number], state.topic_ids.get(topic), *known)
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


def _gap(cluster: Cluster, partition: Partition, cause: str, start: int, end: int, topic_id: str | None) -> Gap:
    resume_ms = first_record_ms(cluster, partition, start, end)
    return Gap(*partition, cause, start, resume_ms, end, clock.now_ms(), topic_id)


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
