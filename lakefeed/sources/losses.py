"""What a Kafka partition has lost since it was last read."""

from lakefeed import clock
from lakefeed.sources.kafka import Cluster, Partition


def loss_of(
    partition: Partition, stored: int, stored_id: str | None, start: int, end: int, topic_id: str | None
) -> str | None:
    """Why reading cannot go on from the stored offset, if so."""
    topic, number = partition
    if topic_id and stored_id and stored_id != topic_id:
        return f"The topic {topic} was deleted and made again, so its unread records are lost."
    if stored > end:
        return f"{topic}[{number}] ends at offset {end}, before the stored {stored}: it was made again or truncated."
    if stored < start:
        return f"Offsets {stored} to {start - 1} of {topic}[{number}] were removed by retention before they were read."
    return None


def first_record_ms(cluster: Cluster, partition: Partition, start: int, end: int) -> int:
    """All that a partition has lost is older. With no record left, that is only known of the present."""
    now = clock.now_ms()
    first = next((message.timestamp()[1] for message in cluster.read(partition, start, end)), now)
    return min(first, now) if first > 0 else now
