"""Debian's PostgreSQL, with logical decoding."""

import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import psycopg

from . import packages
from .base import HOST
from .database import PASSWORD, USER, Database


class Postgres(Database):
    dialect = "postgres"
    stop_signal = signal.SIGINT  # SIGTERM would wait for the clients to leave.
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    _home = None

    @staticmethod
    def install():
        def find():
            return max(Path("/usr/lib/postgresql").glob("*/bin/postgres"), default=None)

        return packages.apt("postgresql", find).parent

    def prepare(self):
        programs = self.install()
        if not self._home:
            self._home = self._make_home()
        data = self._home / "data"
        if not data.exists():
            self._initialize(programs, data)
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "wal_level": "logical",
            "max_replication_slots": 64,
            "max_wal_senders": 64,
            "shared_buffers": "32MB",
            # A killed server would leave the other kinds of shared memory behind.
            "dynamic_shared_memory_type": "mmap",
            "fsync": "off",
            "timezone": "UTC",
        }
        return [programs / "postgres", "-D", data, *(f"--{name}={value}" for name, value in settings.items())]

    def ready(self):
        try:
            return self.execute(None, "SELECT 1")
        except psycopg.OperationalError:
            return False

    def close(self):
        super().close()
        if self.user and self._home:
            shutil.rmtree(self._home, ignore_errors=True)
            self._home = None

    def connect(self, database=None):
        return psycopg.connect(self._server_url(database or "postgres"), autocommit=True)

    def create_database(self, name):
        self.execute(None, f'CREATE DATABASE "{name}"')

    def url(self, database, table):
        return f"{self._server_url(database)}/public.{table}"

    def topic(self, prefix, database, table):
        return f"{prefix}.public.{table}"

    def pause(self):
        self.execute(None, "SELECT pg_wal_replay_pause()")
        self.wait(lambda: self.execute(None, "SELECT pg_get_wal_replay_pause_state()") == [("paused",)], "pause")

    def resume(self):
        self.execute(None, "SELECT pg_wal_replay_resume()")

    def catch_up(self):
        [done] = self.primary.execute(None, "SELECT pg_current_wal_flush_lsn()::text")
        self.wait(lambda: self.execute(None, "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", done)[0][0], "catch up")

    def _connector_names(self, prefix, database):
        name = re.sub(r"[^a-z0-9]", "_", f"{prefix}_{database}".lower())[:63]
        return {"database.dbname": database, "slot.name": name, "publication.name": name}

    def _server_url(self, database):
        return f"postgresql://{USER}:{PASSWORD}@{HOST}:{self.port}/{database}"

    def _make_home(self):
        if not self.user:
            return self.folder
        # Root's scratch folders are closed to other users.
        home = Path(tempfile.mkdtemp(prefix="lakefeed-postgres-", dir="/tmp"))
        shutil.chown(home, self.user)
        return home

    def _initialize(self, programs, data):
        if self.primary:
            source = self.primary._server_url("postgres")
            command = [programs / "pg_basebackup", "-d", source, "--write-recovery-conf", "--checkpoint=fast"]
        else:
            password = self._home / "password"
            password.write_text(PASSWORD)
            password.chmod(0o644)
            login = [f"--username={USER}", f"--pwfile={password}", "--auth=scram-sha-256"]
            command = [programs / "initdb", *login, "--encoding=UTF8", "--locale=C.UTF-8"]
        packages.run("setpriv", *self.as_user(), *command, "--no-sync", "-D", data, cwd=self._home)
