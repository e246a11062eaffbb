"""Trino from conda-forge, with the catalogs `hive` and `delta` on one metastore."""

import httpx
import trino

from . import packages
from .base import HOST, Server, write_properties


class Trino(Server):
    def __init__(self, folder, metastore):
        super().__init__(folder)
        self.metastore = metastore
        self.url = f"http://{HOST}:{self.port}"

    @staticmethod
    def install():
        packages.java()
        # Its only dependency is a JDK, and the system's will do.
        return packages.conda("trino-server", "434", "--no-deps") / "opt/trino-server"

    def prepare(self):
        home = self.install()
        # Loading all the plugins takes several times as long.
        (self.folder / "plugin").mkdir(exist_ok=True)
        for name in ("hive", "delta-lake"):
            link = self.folder / "plugin" / name
            link.unlink(missing_ok=True)
            link.symlink_to(home / "plugin" / name)
        for name, settings in self._catalogs().items():
            settings |= self._metastore_settings()
            write_properties(self.folder / f"etc/catalog/{name}.properties", settings)
        config = write_properties(self.folder / "etc/config.properties", self._settings())
        return [*self.java("2g", home / "lib"), f"-Dconfig={config}", "io.trino.server.TrinoServer"]

    def ready(self):
        try:
            info = httpx.get(f"{self.url}/v1/info", trust_env=False)
            return info.is_success and not info.json()["starting"]
        except httpx.TransportError:
            return False

    def query(self, sql):
        """Run one statement and return its rows as a list of tuples."""
        return [tuple(row) for row in self._run(sql)[0]]

    def rows(self, sql):
        """The same, as dicts."""
        rows, columns = self._run(sql)
        return [{column.name: value for column, value in zip(columns, row, strict=True)} for row in rows]

    def _run(self, sql):
        def attempt():
            with trino.dbapi.connect(host=HOST, port=self.port, user="lakefeed", timezone="UTC") as connection:
                try:
                    cursor = connection.cursor().execute(sql)
                    return cursor.fetchall(), cursor.description
                except trino.exceptions.TrinoQueryError as error:
                    # For some seconds after it answers, the node is not yet known to serve the catalogs.
                    if error.error_name != "NO_NODES_AVAILABLE":
                        raise

        return self.wait(attempt, "find its own node")

    def _catalogs(self):
        return {
            "hive": {
                "connector.name": "hive",
                "hive.timestamp-precision": "MICROSECONDS",
                "hive.parquet.time-zone": "UTC",
            },
            "delta": {"connector.name": "delta_lake", "delta.register-table-procedure.enabled": "true"},
        }

    def _metastore_settings(self):
        return {"hive.metastore.uri": self.metastore.uri, "hive.metastore-timeout": "60s"}

    def _settings(self):
        return {
            "node.environment": "test",
            "node.id": "trino",
            "node.bind-ip": HOST,
            "node.internal-address": HOST,
            "http-server.http.port": self.port,
            "http-server.log.enabled": "false",
            "discovery.uri": self.url,
            "web-ui.enabled": "false",
            "query.max-memory-per-node": "1GB",
            "task.concurrency": 2,
        }


class TrinoOnGlue(Trino):
    """Reads the lake from Moto's S3."""

    def __init__(self, folder, moto, glue_url):
        super().__init__(folder, None)
        self.moto, self.glue_url = moto, glue_url

    def _metastore_settings(self):
        env = self.moto.env
        login = {
            "region": env["AWS_REGION"],
            "aws-access-key": env["AWS_ACCESS_KEY_ID"],
            "aws-secret-key": env["AWS_SECRET_ACCESS_KEY"],
        }
        settings = {f"hive.{service}.{key}": login[key] for service in ("metastore.glue", "s3") for key in login}
        return settings | {
            "hive.metastore": "glue",
            "hive.metastore.glue.endpoint-url": self.glue_url,
            "hive.s3.endpoint": self.moto.url,
            "hive.s3.path-style-access": "true",
        }

    def _catalogs(self):
        catalogs = super()._catalogs()
        catalogs["hive"]["hive.table-statistics-enabled"] = "false"  # Moto has no column statistics
        return catalogs
