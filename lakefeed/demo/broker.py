"""The broker that librdkafka has built in: the real protocol on loopback, holding the last 5 MB of a partition."""

from ctypes import CDLL, c_char_p, c_void_p

from confluent_kafka import Producer, cimpl

_PRODUCER = 0


class EmbeddedBroker:
    def __init__(self) -> None:
        # The Python client can start one, but cannot choose partitions or take it down.
        self._library = library = CDLL(cimpl.__file__)
        for function in (library.rd_kafka_conf_new, library.rd_kafka_new, library.rd_kafka_mock_cluster_new):
            function.restype = c_void_p
        library.rd_kafka_mock_cluster_bootstraps.restype = c_char_p
        settings = c_void_p(library.rd_kafka_conf_new())
        library.rd_kafka_conf_set(settings, b"log_level", b"0", None, 0)
        self._owner = c_void_p(library.rd_kafka_new(_PRODUCER, settings, None, 0))
        self._cluster = c_void_p(library.rd_kafka_mock_cluster_new(self._owner, 1))
        library.rd_kafka_mock_group_initial_rebalance_delay_ms(self._cluster, 0)
        self.address: str = library.rd_kafka_mock_cluster_bootstraps(self._cluster).decode()

    def create_topic(self, name: str, partitions: int) -> None:
        self._library.rd_kafka_mock_topic_create(self._cluster, name.encode(), partitions, 1)

    def producer(self) -> Producer:
        return Producer({"bootstrap.servers": self.address, "compression.type": "zstd", "log_level": 0})

    def set_reachable(self, reachable: bool) -> None:
        switch = self._library.rd_kafka_mock_broker_set_up if reachable else self._library.rd_kafka_mock_broker_set_down
        switch(self._cluster, 1)

    def close(self) -> None:
        self._library.rd_kafka_mock_cluster_destroy(self._cluster)
        self._library.rd_kafka_destroy(self._owner)
