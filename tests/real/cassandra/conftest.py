import uuid

import pytest
from cassandra.concurrent import execute_concurrent_with_args

from tests.servers.base import HOST


class Keyspace:
    def __init__(self, server):
        self.name, self.port, self._session = f"k{uuid.uuid4().hex[:10]}", server.port, server.session()
        self.url = f"cassandra://{HOST}:{server.port}/{self.name}"
        self.run(
            f"CREATE KEYSPACE {self.name} WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': 1}}"
        )
        self._session.set_keyspace(self.name)

    def run(self, statement, *parameters):
        return list(self._session.execute(statement, parameters or None))

    def run_script(self, text):
        for statement in text.split(";\n"):
            if statement.strip():
                self.run(statement)

    def run_many(self, statement, rows):
        execute_concurrent_with_args(self._session, self._session.prepare(statement), rows, 32)

    def close(self):
        self._session.cluster.shutdown()


@pytest.fixture
def keyspace(cassandra):
    made = Keyspace(cassandra)
    yield made
    made.close()
