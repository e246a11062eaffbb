"""Watches the cluster's topics and end offsets from a thread, so that a slow broker holds up no table."""

import logging
from contextlib import suppress

from lakefeed.errors import Unavailable, explained
from lakefeed.kafka.cluster import KafkaCluster, Partition
from lakefeed.scheduler import Scheduler

_log = logging.getLogger(__name__)
_PAUSE_SECONDS = 5


class TopicWatcher:
    """The consumer sets `watched` and reads the rest. Each is replaced whole, never changed in place."""

    def __init__(self, properties: dict[str, str]) -> None:
        self.watched: set[Partition] = set()
        self.topics: dict[str, list[int]] | None = None
        self.ends: dict[Partition, int] = {}
        self.reachable: bool | None = None  # None until the first answer or failure
        self._cluster = KafkaCluster(properties, timeout=10)
        self._scheduler = Scheduler()
        self._scheduler.add("topic-watcher", self._try_look, on_close=self._cluster.close)

    def close(self) -> None:
        self._scheduler.close()

    def _try_look(self) -> float:
        try:
            self._look()
        except Exception as error:
            if self.reachable is not False:  # An outage is logged once.
                _log.warning("%s", explained(error))
            self.reachable = False
        return _PAUSE_SECONDS

    def _look(self) -> None:
        topics = self._cluster.topics()
        if self.reachable is False:
            _log.info("Kafka answers again")
        for topic in {topic for topic, _ in self.watched} & (self.topics or {}).keys() - topics.keys():
            _log.warning("the topic was deleted, with any records that were not read yet", extra={"topic": topic})
        self.topics, self.reachable = topics, True
        with suppress(Unavailable):  # a partition with no leader
            self.ends = self._cluster.ends(partition for partition in self.watched if partition[0] in topics)
