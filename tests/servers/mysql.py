"""MySQL 8 from conda-forge, with a row binlog and GTIDs."""

import getpass
import random

import pymysql

from . import packages
from .base import HOST
from .database import PASSWORD, USER, Database


class MySQL(Database):
    dialect = "mysql"

    @staticmethod
    def install():
        return packages.conda("mysql-server", "8.4.2") / "bin/mysqld"

    def prepare(self):
        server = [self.install(), *self._options(), "--innodb-redo-log-capacity=16M", f"--tmpdir={self.folder}"]
        if not (self.folder / "data").exists():
            packages.run(*server, "--initialize-insecure")
        return [*server, *self._serving_options(), "--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--mysqlx=OFF"]

    def ready(self):
        try:
            return self.execute(None, "SELECT 1")
        except pymysql.OperationalError:
            return False

    def connect(self, database=None):
        return pymysql.connect(
            host=HOST, port=self.port, user=USER, password=PASSWORD, database=database, autocommit=True
        )

    def create_database(self, name):
        self.execute(None, f"CREATE DATABASE `{name}`")

    def url(self, database, table):
        return f"mysql://{USER}:{PASSWORD}@{HOST}:{self.port}/{database}/{table}"

    def topic(self, prefix, database, table):
        return f"{prefix}.{database}.{table}"

    def pause(self):
        self.execute(None, "STOP REPLICA SQL_THREAD")

    def resume(self):
        self.execute(None, "START REPLICA SQL_THREAD")

    def catch_up(self):
        [done] = self.primary.execute(None, "SELECT @@global.gtid_executed")
        self.wait(lambda: self.execute(None, "SELECT WAIT_FOR_EXECUTED_GTID_SET(%s, 1)", done) == [(0,)], "catch up")

    def _follow(self):
        self.execute(
            None,
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST=%s, SOURCE_PORT=%s, SOURCE_USER=%s, SOURCE_PASSWORD=%s,"
            " SOURCE_AUTO_POSITION=1, GET_SOURCE_PUBLIC_KEY=1",
            (HOST, self.primary.port, USER, PASSWORD),
        )
        self.execute(None, "START REPLICA")

    def _connector_names(self, prefix, database):
        return {
            "database.include.list": database,
            # The server drops a binlog reader when another comes with the same id.
            "database.server.id": str(random.SystemRandom().randrange(1 << 16, 1 << 31)),
            "schema.history.internal.kafka.topic": f"_schema-history.{prefix}",
            "schema.history.internal.kafka.bootstrap.servers": None,  # Connect.add knows the address.
        }

    def _options(self):
        return [
            "--no-defaults",
            f"--user={getpass.getuser()}",
            f"--datadir={self.folder / 'data'}",
            "--innodb-buffer-pool-size=128M",
            "--innodb-flush-log-at-trx-commit=2",  # Outlasts a kill without waiting for the disk.
            "--innodb-doublewrite=0",
        ]

    def _serving_options(self):
        # Each server makes its own user, so the binlog starts empty and a replica can replay all of it.
        init = self.folder / "init.sql"
        init.write_text(
            "SET sql_log_bin = 0;\n"
            f"CREATE USER IF NOT EXISTS {USER}@'{HOST}' IDENTIFIED BY '{PASSWORD}';\n"
            f"GRANT ALL ON *.* TO {USER}@'{HOST}' WITH GRANT OPTION;\n"
        )
        return [
            f"--init-file={init}",
            f"--bind-address={HOST}",
            f"--port={self.port}",
            "--socket=mysql.sock",  # Relative, because a socket's path must be short.
            "--skip-name-resolve",
            "--default-time-zone=+00:00",
            "--character-set-server=utf8mb4",
            f"--server-id={self.port}",
            "--log-bin=binlog",
            "--binlog-format=ROW",
            "--sync-binlog=0",
            "--relay-log=relay",
            # A replica replays other tests' databases too, in which some rows were changed without the binlog.
            "--slave-skip-errors=1032,1062",
            "--log-slave-updates",
        ]
