"""Kafka Connect with Debezium's MySQL, MariaDB and PostgreSQL connectors."""

import re

import httpx

from . import packages
from .base import HOST, TIMEOUT, Server, write_properties


class Connect(Server):
    """One worker. Its connectors and offsets are in Kafka, so they outlast it."""

    def __init__(self, folder, kafka):
        super().__init__(folder)
        self.kafka = kafka
        self.url = f"http://{HOST}:{self.port}"
        self._log_offsets = {}  # For each connector, where the log stood when it last began to start.

    @staticmethod
    def install():
        return packages.jars("kafka"), packages.jars("debezium")

    def prepare(self):
        kafka_jars, debezium_jars = self.install()
        plugin = self.folder / "plugins/debezium"
        plugin.parent.mkdir(exist_ok=True)
        plugin.unlink(missing_ok=True)
        plugin.symlink_to(debezium_jars)
        self.log.touch()
        self._log_offsets = dict.fromkeys(self._log_offsets, self.log.stat().st_size)
        config = write_properties(self.folder / "worker.properties", self._settings())
        return [*self.java("768m", kafka_jars), "org.apache.kafka.connect.cli.ConnectDistributed", config]

    def ready(self):
        try:
            return self.request("GET", "/health").is_success
        except httpx.TransportError:
            return False

    def request(self, method, path, body=None):
        return httpx.request(method, self.url + path, json=body, timeout=TIMEOUT, trust_env=False)

    def add(self, name, settings):
        """Create or change a connector, and wait until its task runs."""
        if "schema.history.internal.kafka.topic" in settings:
            settings = {"schema.history.internal.kafka.bootstrap.servers": self.kafka.address} | settings
        self._log_offsets[name] = self.log.stat().st_size
        self._change("PUT", f"/connectors/{name}/config", {key: _text(value) for key, value in settings.items()})
        self.wait(lambda: self._task_runs(name), f"run {name}")

    def wait_streaming(self, name):
        """Wait until the snapshot is over, so that every later change comes from the database's log."""
        prefix = self.request("GET", f"/connectors/{name}/config").json()["topic.prefix"]
        # Only the log tells, short of JMX. Debezium names its threads after the prefix.
        line = re.compile(rf"-{re.escape(prefix)}-change-event-source-coordinator\] .* Starting streaming".encode())

        def streaming():
            with self.log.open("rb") as log:
                log.seek(self._log_offsets[name])
                return self._task_runs(name) and line.search(log.read())

        self.wait(streaming, f"stream {name}")

    def remove(self, name):
        """Delete a connector. Its offsets stay, so one of the same name carries on from them."""
        self._change("DELETE", f"/connectors/{name}")
        self.wait(lambda: self.request("GET", f"/connectors/{name}/status").status_code == 404, f"remove {name}")

    def _change(self, method, path, body=None):
        def accepted():
            response = self.request(method, path, body)
            rebalancing = response.status_code == 409 or "rebalance" in response.text
            if response.is_error and not rebalancing:
                raise RuntimeError(f"{method} {path}: {response.text}")
            return response.is_success

        self.wait(accepted, f"accept {method} {path}")

    def _task_runs(self, name):
        response = self.request("GET", f"/connectors/{name}/status")
        if response.is_error:
            return False
        status = response.json()
        parts = [status["connector"], *status["tasks"]]
        for part in parts:
            if part["state"] == "FAILED":
                raise RuntimeError(f"The connector {name} failed:\n{part.get('trace')}")
        return bool(status["tasks"]) and all(part["state"] == "RUNNING" for part in parts)

    def _settings(self):
        group = f"connect-{self.port}"
        settings = {
            "bootstrap.servers": self.kafka.address,
            "listeners": self.url,
            "group.id": group,
            "key.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "plugin.path": self.folder / "plugins",
            "plugin.discovery": "service_load",  # Scanning every class takes many seconds.
            "offset.flush.interval.ms": 1000,
            "offset.storage.partitions": 1,
            "status.storage.partitions": 1,
            # After a crash, the new worker waits this long for the dead one's tasks.
            "session.timeout.ms": 6000,
            "heartbeat.interval.ms": 1000,
            "scheduled.rebalance.max.delay.ms": 0,
        }
        for kind in ("config", "offset", "status"):
            settings[f"{kind}.storage.topic"] = f"_{group}-{kind}"
            settings[f"{kind}.storage.replication.factor"] = 1
        return settings


def _text(value):
    return str(value).lower() if isinstance(value, bool) else str(value)
