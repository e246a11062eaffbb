"""What a Kafka partition has lost since it was last read."""

from typing import NamedTuple

from lakefeed import clock
from lakefeed.kafka.cluster import KafkaCluster, Partition


class OffsetBreak(NamedTuple):
    """Why reading cannot go on from the stored offset, and the offset of the first record after the loss."""

    cause: str
    resume: int


def break_in(
    partition: Partition,
    stored: int,
    stored_id: str | None,
    start: int,
    end: int,
    topic_id: str | None,
    cut: int | None = None,
) -> OffsetBreak | None:
    """Compares the stored offset and topic id with what the partition has now.

    `cut` is the partition's entry in `KafkaCluster.truncations`, if it has one.
    """
    topic, number = partition
    if topic_id and stored_id and stored_id != topic_id:
        return OffsetBreak(f"The topic {topic} was deleted and made again, so its unread records are lost.", start)
    if cut is not None and cut >= 0:
        cause = (
            f"The log of {topic}[{number}] was truncated at offset {cut}, before the stored {stored}, as by an unclean "
            "leader election. Its unread records from there on are lost."
        )
        return OffsetBreak(cause, max(start, min(cut, end)))
    # Where the log was cut is not known in these two cases, so any of its records may be from before the loss.
    if stored > end:
        cause = f"{topic}[{number}] ends at offset {end}, before the stored {stored}: it was made again or truncated."
        return OffsetBreak(cause, end)
    if cut is not None:
        return OffsetBreak(
            f"{topic}[{number}] no longer has the records that were read: it was made again or truncated.", end
        )
    if stored < start:
        cause = f"Offsets {stored} to {start - 1} of {topic}[{number}] were removed by retention before they were read."
        return OffsetBreak(cause, start)
    return None


def first_record_ms(cluster: KafkaCluster, partition: Partition, start: int, end: int) -> int:
    """The time of the record at `start`, which is later than all that was lost. With no record left, the present."""
    now = clock.now_ms()
    first = next((message.timestamp()[1] for message in cluster.read(partition, start, end)), now)
    return min(first, now) if first > 0 else now
