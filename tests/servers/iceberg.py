"""The metastore, Trino and Spark, each set up for Iceberg."""

import json
import os
from pathlib import Path

from . import packages
from .base import HOST
from .metastore import Metastore
from .spark import QUICK_JVM, OldSpark
from .trino import Trino


class IcebergMetastore(Metastore):
    """It has the tables for locks, and lets columns change, both of which Iceberg needs."""

    own_settings = {
        "with.locks": "true",
        "datanucleus.connectionPoolingType": "HikariCP",
        "hive.metastore.disallow.incompatible.col.type.changes": "false",
    }


class IcebergTrino(Trino):
    """With the catalog `iceberg`."""

    def prepare(self):
        command = super().prepare()
        for link in (self.folder / "plugin").iterdir():
            link.unlink()
        (self.folder / "plugin/iceberg").symlink_to(self.install() / "plugin/iceberg")
        return command

    def _catalogs(self):
        return {"iceberg": {"connector.name": "iceberg"}}


class IcebergSpark(OldSpark):
    """Spark 4.1, the latest that Iceberg is built for, with the catalog `iceberg`."""

    def prepare(self):
        python = packages.venv("pyspark-4.1.1", "pyspark==4.1.1") / "python"
        settings = {
            "spark.master": "local[1]",
            "spark.driver.host": HOST,
            "spark.driver.extraClassPath": ":".join(map(str, packages.jars("iceberg").iterdir())),
            "spark.driver.extraJavaOptions": f"{QUICK_JVM} -Duser.timezone=UTC",
            "spark.ui.enabled": "false",
            "spark.sql.shuffle.partitions": "1",
            "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
            "spark.sql.catalog.iceberg": "org.apache.iceberg.spark.SparkCatalog",
            "spark.sql.catalog.iceberg.uri": self.metastore.uri,
            "spark.sql.catalog.iceberg.cache-enabled": "false",
        }
        own = {"JAVA_HOME": packages.java().resolve().parents[1], "PYSPARK_PYTHON": python, "SPARK_LOCAL_IP": HOST}
        return [
            "env",
            *(f"--unset={name}" for name in os.environ if name.startswith(("SPARK_", "PYSPARK_"))),
            *(f"{name}={value}" for name, value in own.items()),
            *(python, "-P", Path(__file__).parent / "old_spark_server.py", json.dumps([HOST, self.port, settings])),
        ]
