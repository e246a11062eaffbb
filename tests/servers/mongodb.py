"""A MongoDB replica set, and Kafka Connect with Debezium's connector for it."""

from contextlib import ExitStack, suppress
from pathlib import Path

import pymongo
from pymongo.errors import ConnectionFailure, OperationFailure

from . import packages
from .base import HOST, TIMEOUT, Server
from .connect import Connect

REPLICA_SET = "rs0"


class Mongod(Server):
    """One member of a replica set."""

    def __init__(self, folder):
        super().__init__(folder)
        self.address = f"{HOST}:{self.port}"

    @staticmethod
    def install():
        return packages.conda("mongodb", "8.3") / "bin"

    def prepare(self):
        data = self.folder / "data"
        data.mkdir(exist_ok=True)
        return [
            self.install() / "mongod",
            f"--dbpath={data}",
            f"--bind_ip={HOST}",
            f"--port={self.port}",
            f"--replSet={REPLICA_SET}",
            "--nounixsocket",
            "--wiredTigerCacheSizeGB=0.25",
            "--oplogSize=256",
            "--setParameter=diagnosticDataCollectionEnabled=false",
            "--setParameter=periodicNoopIntervalSecs=1",  # An idle change stream's position moves with these.
            "--setParameter=shutdownTimeoutMillisForSignaledShutdown=0",
        ]

    def command(self, *command, **options):
        """Run an admin command on this member, whatever its role."""
        with pymongo.MongoClient(self.address, directConnection=True, serverSelectionTimeoutMS=TIMEOUT * 1000) as one:
            return one.admin.command(*command, **options)


class MongoDB:
    """A replica set without logins. `client` is pymongo's, and follows the primary."""

    def __init__(self, folder, members=1):
        self.members = [Mongod(Path(folder) / f"member{number}") for number in range(members)]
        self.client = None
        self._stack = ExitStack()

    def url(self, database=""):
        hosts = ",".join(member.address for member in self.members)
        return f"mongodb://{hosts}/{database}?replicaSet={REPLICA_SET}"

    def __enter__(self):
        with ExitStack() as stack:
            for member in self.members:
                stack.enter_context(member)
            first = self.members[0]
            members = [{"_id": number, "host": member.address} for number, member in enumerate(self.members)]
            settings = {"heartbeatIntervalMillis": 500, "electionTimeoutMillis": 5000}
            first.command("replSetInitiate", {"_id": REPLICA_SET, "members": members, "settings": settings})
            self.client = stack.enter_context(pymongo.MongoClient(self.url(), serverSelectionTimeoutMS=TIMEOUT * 1000))
            first.wait(self._has_primary, "elect a primary")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def primary(self):
        """The member that takes writes, once there is one."""
        address = self.client.admin.command("hello")["me"]
        return next(member for member in self.members if member.address == address)

    def step_down(self):
        """Have the primary hand over to another member, and return that one."""
        old = self.primary()

        def replaced():
            with suppress(ConnectionFailure, OperationFailure):  # No secondary has caught up yet, or none is elected.
                if (new := self.primary()) is not old:
                    return new
                old.command("replSetStepDown", 15, secondaryCatchUpPeriodSecs=10)

        return old.wait(replaced, "step down")

    def create_collection(self, database, name, images=True, **options):
        """With `images`, the server keeps each document as it was before and after every change."""
        return self.client[database].create_collection(
            name, changeStreamPreAndPostImages={"enabled": images}, **options
        )

    def connector_settings(self, prefix, database):
        """The least that captures `database`. All else is Debezium's default."""
        return {
            "connector.class": "io.debezium.connector.mongodb.MongoDbConnector",
            "mongodb.connection.string": self.url(),
            "topic.prefix": prefix,
            "database.include.list": database,
        }

    def _has_primary(self):
        first = self.members[0]
        with suppress(OperationFailure):  # Standing for election saves the wait for a timeout.
            if "primary" not in first.command("hello"):
                first.command("replSetStepUp")
        return "primary" in first.command("hello")


class MongoConnect(Connect):
    """A worker with the MongoDB connector alone."""

    @staticmethod
    def install():
        return packages.jars("kafka"), packages.jars("debezium-mongodb")
