"""`GlueCatalog`: AWS Glue's Data Catalog, which Athena, Trino and Spark all read."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from lakefeed.catalogs.hive.catalog import HiveTablesCatalog
from lakefeed.catalogs.hive.database import MetastoreDatabase
from lakefeed.config import Config
from lakefeed.config.catalogs import Glue

if TYPE_CHECKING:
    from lakefeed.catalogs.glue.client import GlueClient


class GlueCatalog(HiveTablesCatalog):
    setting = "glue"
    label = "Glue"

    def __init__(self, config: Config, settings: Glue) -> None:
        super().__init__(config, int96=False)  # Athena, Trino and Spark all read INT64 timestamps
        self._settings = settings
        self._client: GlueClient | None = None

    def _connect(self, database: str, owner: str) -> AbstractContextManager[MetastoreDatabase]:
        from lakefeed.catalogs.glue.client import GlueClient  # noqa: PLC0415 (botocore is slow to import)
        from lakefeed.catalogs.glue.database import GlueDatabase  # noqa: PLC0415

        self._client = self._client or GlueClient(self._settings)
        return nullcontext(GlueDatabase(self._client, database, owner))
