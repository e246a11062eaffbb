"""The interface that the source databases share."""

import json
from pathlib import Path

from .base import HOST, Server

USER = "lakefeed"
PASSWORD = "db-secret"
CONNECTORS = Path(__file__).parents[2] / "deploy/connectors"


class Database(Server):
    """A database that Debezium can capture. `USER` may do anything in it."""

    dialect = None  # "mysql" or "postgres"

    def __init__(self, folder, primary=None):
        super().__init__(folder)
        self.primary = primary

    def connect(self, database=None):
        """A DB-API connection in autocommit mode, whose time zone is UTC."""
        raise NotImplementedError

    def url(self, database, table):
        """The table's `source` in lakefeed.yaml."""
        raise NotImplementedError

    def topic(self, prefix, database, table):
        raise NotImplementedError

    def execute(self, database, sql, params=None):
        """Run one statement and return its rows as a list of tuples."""
        with self.connect(database) as connection, connection.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall()) if cursor.description else []

    def connector(self, prefix, database, **overrides):
        """The settings that users are told to copy, pointed at this server. An override of None removes a setting."""
        settings = json.loads((CONNECTORS / f"{self.dialect}.json").read_text())["config"]
        settings |= {
            "topic.prefix": prefix,
            "database.hostname": HOST,
            "database.port": str(self.port),
            "database.user": USER,
            "database.password": PASSWORD,
        }
        settings |= self._connector_names(prefix, database) | overrides
        return {name: value for name, value in settings.items() if value is not None}

    def replica(self, folder):
        """A running replica that has caught up. It has `pause`, `resume` and `catch_up`."""
        replica = type(self)(folder, primary=self).start()
        replica._follow()
        replica.catch_up()
        return replica

    def pause(self):
        """Stop replaying the primary's changes."""
        raise NotImplementedError

    def resume(self):
        raise NotImplementedError

    def catch_up(self):
        """Wait until all that the primary has committed is replayed."""
        raise NotImplementedError

    def _connector_names(self, prefix, database):
        raise NotImplementedError

    def _follow(self):
        """Begin to replicate, where starting the server has not done that."""
