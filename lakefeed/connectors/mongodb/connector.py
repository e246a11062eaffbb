"""What lakefeed knows of Debezium's MongoDB connector."""

from lakefeed.connectors.base import Connector
from lakefeed.connectors.ddl.dialect import DdlDialect
from lakefeed.connectors.mongodb.checks import MongoChecks
from lakefeed.connectors.mongodb.events import POST_IMAGES_FIX
from lakefeed.connectors.mongodb.source_block import MongoSourceBlock


class MongoTypes(DdlDialect):
    """MongoDB has no DDL. These are its names for the types of a document's members."""

    name = "mongodb"
    title = "MongoDB"
    type_names = {"int32": "int", "int64": "long", "double": "double", "boolean": "bool", "text": "string"}


MONGODB = Connector(
    source_block=MongoSourceBlock,
    ddl=MongoTypes(),
    checks=MongoChecks(),
    has_schemas=False,
    snapshots_partitions_twice=False,
    has_position_per_change=False,
    checks_keys_row_by_row=True,
    missing_row_fix=POST_IMAGES_FIX,
)
