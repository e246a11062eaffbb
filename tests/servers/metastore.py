"""Hive metastores on Derby: 2.3 from PySpark's jars, and the standalone servers of 3 and 4."""

from pathlib import Path

from . import packages, spark
from .base import HOST, Server


class Metastore(Server):
    main = "Metastore.java"
    own_settings = {}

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
        options = [f"-D{name}={value}" for name, value in (settings | self.own_settings).items()]
        return [*self.java("512m", self.install()), *options, Path(__file__).parent / self.main, HOST, self.port]


class Metastore4(Metastore):
    """With its default translation of tables."""

    main = "Metastore4.java"
    own_settings = {
        # The defaults name classes of Hive's query engine, which the standalone server lacks.
        "metastore.expression.proxy": "org.apache.hadoop.hive.metastore.DefaultPartitionExpressionProxy",
        "metastore.task.threads.always": "org.apache.hadoop.hive.metastore.events.EventCleanerTask",
    }

    @staticmethod
    def install():
        return packages.jars("hive-4")


class Metastore3(Metastore):
    main = "Metastore3.java"
    own_settings = Metastore4.own_settings

    @staticmethod
    def install():
        return packages.jars("hive-3")
