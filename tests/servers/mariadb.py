"""Debian's MariaDB, with a row binlog."""

from . import packages
from .base import HOST
from .database import PASSWORD, USER
from .mysql import MySQL


class MariaDB(MySQL):
    @staticmethod
    def install():
        return packages.program("mariadbd", "mariadb-server")

    def prepare(self):
        server = self.install()
        # A server that starts deletes the temporary tables in its tmpdir, those of other servers too.
        options = [*self._options(), "--innodb-log-file-size=16M", f"--tmpdir={self.folder}"]
        if not (self.folder / "data").exists():
            packages.run("mariadb-install-db", *options, "--skip-test-db", "--skip-name-resolve")
        return [server, *options, *self._serving_options()]

    def catch_up(self):
        [done] = self.primary.execute(None, "SELECT @@gtid_binlog_pos")
        self.wait(lambda: self.execute(None, "SELECT MASTER_GTID_WAIT(%s, 1)", done) == [(0,)], "catch up")

    def _follow(self):
        self.execute(
            None,
            "CHANGE MASTER TO MASTER_HOST=%s, MASTER_PORT=%s, MASTER_USER=%s, MASTER_PASSWORD=%s,"
            " MASTER_USE_GTID=slave_pos",
            (HOST, self.primary.port, USER, PASSWORD),
        )
        self.execute(None, "START REPLICA")

    def _connector_names(self, prefix, database):
        names = super()._connector_names(prefix, database)
        return names | {"connector.class": "io.debezium.connector.mariadb.MariaDbConnector"}
