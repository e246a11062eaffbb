"""Settings of the other engines: Spark, the metastore, and what the live views need to know of Trino."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from lakefeed.config.values import Properties, Section


def _thrift_uris(uris: str) -> str:
    if not all(re.fullmatch(r"thrift://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?/?", u.strip()) for u in uris.split(",")):
        raise ValueError("write it as thrift://host:9083, or several of those with commas")
    return uris


MetastoreUris = Annotated[str, AfterValidator(_thrift_uris)]


class SparkSettings(Section):
    master: str | None = None  # default: spark-submit's or spark-defaults.conf's, else local[*]
    conf: Properties = Field({}, repr=False)


class TrinoSettings(Section):
    """Trino's names for the two catalogs that use the metastore."""

    hive_catalog: str = "hive"
    delta_catalog: str = "delta"
