"""A one-node Cassandra 5 cluster, and Debezium's connector beside it."""

from pathlib import Path

import yaml
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile
from cassandra.policies import DCAwareRoundRobinPolicy

from . import packages
from .base import HOST, Server, free_port, write_properties

# The parts of the JDK that Cassandra reaches into.
INTERNALS = {
    "java.base": (
        "java.io java.lang java.lang.module java.lang.ref java.lang.reflect java.math java.net java.nio java.util"
        " java.util.concurrent java.util.concurrent.atomic jdk.internal.loader jdk.internal.math jdk.internal.misc"
        " jdk.internal.module jdk.internal.ref jdk.internal.reflect jdk.internal.util sun.nio.ch"
    ),
    "java.management.rmi": "com.sun.jmx.remote.internal.rmi",
    "java.rmi": "sun.rmi.registry sun.rmi.server",
    "jdk.management": "com.sun.management.internal",
}
OPENED = [f"--add-opens={module}/{name}=ALL-UNNAMED" for module in INTERNALS for name in INTERNALS[module].split()]

# Without a file, logback prints everything down to DEBUG.
LOGBACK = """<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%date %level %logger{0} %message%n</pattern></encoder>
  </appender>
  <root level="INFO"><appender-ref ref="out"/></root>
</configuration>
"""


class Cassandra(Server):
    datacenter = "datacenter1"

    def __init__(self, folder):
        super().__init__(folder)
        self._storage_port = free_port()
        self._clusters = []

    @staticmethod
    def install():
        return packages.jars("cassandra")

    def prepare(self):
        jars = self.install()
        config, logback = self.folder / "cassandra.yaml", self.folder / "logback.xml"
        config.write_text(yaml.safe_dump(self._settings()))
        logback.write_text(LOGBACK)
        return [
            *self.java("1g", jars),
            *OPENED,
            f"-javaagent:{next(jars.glob('jamm-*.jar'))}",
            f"-Dlogback.configurationFile={logback}",
            f"-Dcassandra.config={config.as_uri()}",
            f"-Dcassandra.storagedir={self.folder / 'data'}",
            f"-Dcassandra.triggers_dir={self.folder}",
            "-Dcassandra-foreground=yes",
            # One node has nobody to wait for.
            "-Dcassandra.skip_wait_for_gossip_to_settle=0",
            "-Dcassandra.ring_delay_ms=0",
            "-Dcassandra.shutdown_announce_in_ms=0",
            "-Dcassandra.unsafesystem=true",  # No flush after each schema change.
            "org.apache.cassandra.service.CassandraDaemon",
        ]

    def session(self, keyspace=None):
        """A new driver session, which is closed with the server."""
        profile = ExecutionProfile(DCAwareRoundRobinPolicy(self.datacenter), request_timeout=60)
        cluster = Cluster(
            [HOST],
            self.port,
            protocol_version=5,
            execution_profiles={EXEC_PROFILE_DEFAULT: profile},
            connect_timeout=60,
            control_connection_timeout=60,
        )
        self._clusters.append(cluster)
        return cluster.connect(keyspace)

    def close(self):
        while self._clusters:
            self._clusters.pop().shutdown()
        super().close()

    def _settings(self):
        seeds = [{"seeds": f"{HOST}:{self._storage_port}"}]
        return {
            "cluster_name": "lakefeed",
            "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
            "endpoint_snitch": "SimpleSnitch",
            "seed_provider": [{"class_name": "org.apache.cassandra.locator.SimpleSeedProvider", "parameters": seeds}],
            "num_tokens": 4,
            "listen_address": HOST,
            "storage_port": self._storage_port,
            "rpc_address": HOST,
            "native_transport_port": self.port,
            "commitlog_sync": "periodic",
            "commitlog_sync_period": "500ms",  # The connector sees a write once it is synced.
            "cdc_enabled": True,
            "auto_snapshot": False,
            "read_request_timeout": "30s",
            "range_request_timeout": "30s",
            "write_request_timeout": "30s",
            "request_timeout": "30s",
        }


class CassandraConnector(Server):
    """Reads a node's commit log, and sends the changes of a keyspace's `cdc = true` tables to app.keyspace.table."""

    def __init__(self, folder, cassandra, kafka, keyspace, settings=None):
        super().__init__(folder)
        self._cassandra, self._kafka, self._keyspace, self._settings = cassandra, kafka, keyspace, settings or {}

    @staticmethod
    def install():
        return packages.jars("debezium-cassandra")

    def prepare(self):
        node, driver = self._cassandra, self.folder / "driver.conf"
        driver.write_text(f"""datastax-java-driver.basic {{
            contact-points = ["{HOST}:{node.port}"]
            load-balancing-policy.local-datacenter = {node.datacenter}
            request.timeout = 60 seconds
        }}
        datastax-java-driver.advanced.connection.init-query-timeout = 60 seconds
        # It could not read the schema of a keyspace that has a vector.
        datastax-java-driver.advanced.metadata.schema.refreshed-keyspaces = ["{self._keyspace}"]
        """)
        settings = {
            "topic.prefix": "app",
            "cassandra.config": node.folder / "cassandra.yaml",
            "cassandra.driver.config.file": driver,
            "commit.log.relocation.dir": self.folder / "relocated",
            "commit.log.real.time.processing.enabled": "true",
            "commit.log.marked.complete.poll.interval.ms": 200,
            "cdc.dir.poll.interval.ms": 200,
            "offset.backing.store.dir": self.folder / "offsets",
            "snapshot.mode": "never",
            "kafka.producer.bootstrap.servers": self._kafka.address,
            "key.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        }
        return [
            *self.java("512m", self.install()),
            *OPENED,
            f"-Dlogback.configurationFile={node.folder / 'logback.xml'}",
            f"-Dcassandra.storagedir={node.folder / 'data'}",
            Path(__file__).with_name("CassandraConnector.java"),
            write_properties(self.folder / "connector.properties", settings | self._settings),
        ]

    def ready(self):
        return "The connector is running." in self.log.read_text(errors="replace")
