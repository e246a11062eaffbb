"""A Hive metastore, from PySpark's jars, on Derby."""

from pathlib import Path

from . import packages, spark
from .base import HOST, Server


class Metastore(Server):
    def __init__(self, folder):
        super().__init__(folder)
        self.uri = f"thrift://{HOST}:{self.port}"

    @staticmethod
    def install():
        packages.java()
        return spark.own_jars()

    def prepare(self):
        settings = {
            "javax.jdo.option.ConnectionURL": f"jdbc:derby:{self.folder / 'derby'};create=true",
            "hive.metastore.warehouse.dir": (self.folder / "warehouse").as_uri(),
            "hive.metastore.schema.verification": "false",
            "datanucleus.schema.autoCreateAll": "true",
            "derby.system.durability": "test",  # No waiting for the disk.
        }
        options = [f"-D{name}={value}" for name, value in settings.items()]
        return [*self.java("512m", self.install()), *options, Path(__file__).parent / "Metastore.java", HOST, self.port]
