"""Run by Spark 3.5's own Python: takes settings and queries as JSON, and writes each query's rows to a file."""

import json
import sys
from pathlib import Path

from pyspark.sql import SparkSession

if __name__ == "__main__":
    settings, queries, output = json.loads(sys.argv[1])
    spark = SparkSession.builder.config(map=settings).enableHiveSupport().getOrCreate()
    try:
        Path(output).write_text(json.dumps([spark.sql(query).collect() for query in queries]))
    finally:
        spark.stop()
