"""A one-node Kafka cluster, and further brokers for it."""

import base64
import logging
import uuid

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

from . import packages
from .base import HOST, TIMEOUT, Server, free_port, listening, write_properties

USER = "lakefeed"
PASSWORD = "kafka-secret"

_quiet = logging.Logger("quiet", logging.CRITICAL + 1)


class Kafka(Server):
    """`address` is plain text. With `secure`, `secure_properties` lead to a second listener, with SASL and TLS."""

    def __init__(self, folder, secure=False):
        super().__init__(folder)
        self.address = f"{HOST}:{self.port}"
        self._controller = f"{HOST}:{free_port()}"
        self._cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self.secure_properties = None
        if secure:
            self.secure_properties = {
                "bootstrap.servers": f"{HOST}:{free_port()}",
                "security.protocol": "SASL_SSL",
                "sasl.mechanism": "PLAIN",
                "sasl.username": USER,
                "sasl.password": PASSWORD,
                "ssl.ca.location": str(self.folder / "ca.pem"),
            }

    @staticmethod
    def install():
        packages.program("openssl", "openssl")
        return packages.jars("kafka")

    def prepare(self):
        java = self.java("512m", self.install())
        settings = self._settings()
        if self.secure_properties:
            listener = f",SASL_SSL://{self.secure_properties['bootstrap.servers']}"
            settings["listeners"] += listener
            settings["advertised.listeners"] += listener
            settings |= self._secure_settings()
        config = write_properties(self.folder / "server.properties", settings)
        if not (self.folder / "data/meta.properties").exists():
            cluster = f"--cluster-id={self._cluster_id}"
            packages.run(*java, "kafka.tools.StorageTool", "format", cluster, "--config", config)
        return [*java, "kafka.Kafka", config]

    def ready(self):
        try:
            return listening(self.port) and self._all_led(self.admin().list_topics(timeout=2))
        except KafkaException:
            return False

    def admin(self):
        return AdminClient({"bootstrap.servers": self.address}, logger=_quiet)

    def create_topic(self, name, partitions=3, config=None):
        admin = self.admin()
        topic = NewTopic(name, partitions, 1, config={key: str(value) for key, value in (config or {}).items()})
        admin.create_topics([topic], request_timeout=TIMEOUT)[name].result()

        def created():
            cluster = admin.list_topics(timeout=TIMEOUT)
            return name in cluster.topics and self._all_led(cluster)

        self.wait(created, f"create {name}")

    def delete_topic(self, name):
        admin = self.admin()
        admin.delete_topics([name], request_timeout=TIMEOUT)[name].result()
        self.wait(lambda: name not in admin.list_topics(timeout=TIMEOUT).topics, f"delete {name}")

    @staticmethod
    def _all_led(cluster):
        partitions = (partition for topic in cluster.topics.values() for partition in topic.partitions.values())
        return bool(cluster.brokers) and all(partition.leader >= 0 for partition in partitions)

    def _settings(self):
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{self._controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{self._controller}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "log.dirs": self.folder / "data",
            "num.partitions": 3,
            "num.network.threads": 2,
            "num.io.threads": 2,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "log.retention.ms": -1,  # Tests replay events with old timestamps.
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "log.index.size.max.bytes": 1 << 20,
        }

    def _secure_settings(self):
        key, certificate = self.folder / "key.pem", self.folder / "ca.pem"
        if not certificate.exists():
            request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=lakefeed -addext subjectAltName=IP:{HOST}"
            packages.run("openssl", *request.split(), "-keyout", key, "-out", certificate)
        keystore = self.folder / "keystore.pem"
        keystore.write_text(key.read_text() + certificate.read_text())
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": (
                f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
            ),
        }


class Broker(Kafka):
    """Joins the cluster of `first`, which stays its controller."""

    def __init__(self, folder, first, node_id):
        super().__init__(folder)
        self._controller, self._cluster_id, self.node_id = first._controller, first._cluster_id, node_id

    def ready(self):
        try:
            return listening(self.port) and self.node_id in self.admin().list_topics(timeout=2).brokers
        except KafkaException:
            return False

    def _settings(self):
        own = {"process.roles": "broker", "node.id": self.node_id, "listeners": f"PLAINTEXT://{self.address}"}
        return super()._settings() | own
