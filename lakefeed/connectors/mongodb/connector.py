"""What lakefeed knows of Debezium's MongoDB connector."""

from typing import TYPE_CHECKING, cast

from lakefeed.config import Table
from lakefeed.connectors.address import Address
from lakefeed.connectors.base import Connector, SourceAccess
from lakefeed.connectors.ddl.dialect import DdlDialect
from lakefeed.connectors.mongodb.checks import MongoChecks
from lakefeed.connectors.mongodb.events import POST_IMAGES_FIX
from lakefeed.connectors.mongodb.exports import read_documents
from lakefeed.connectors.mongodb.source_block import MongoSourceBlock
from lakefeed.connectors.mongodb.url import URL_FORM
from lakefeed.connectors.source import Source

if TYPE_CHECKING:
    from lakefeed.connectors.mongodb.source import MongoSource


class MongoTypes(DdlDialect):
    """MongoDB has no DDL. These are its names for the types of a document's members."""

    name = "mongodb"
    title = "MongoDB"
    type_names = {"int32": "int", "int64": "long", "double": "double", "boolean": "bool", "text": "string"}


def _open(address: Address, table: Table, index: int) -> Source:
    from lakefeed.connectors.mongodb.source import MongoSource  # noqa: PLC0415 (its driver is an optional extra)

    return MongoSource(address, table, index)


MONGODB = Connector(
    source_block=MongoSourceBlock,
    ddl=MongoTypes(),
    access=SourceAccess(
        url=URL_FORM,
        driver="pymongo",
        extra="mongodb",
        open=_open,
        read_catalog=lambda source: cast("MongoSource", source).catalog(),
        notes_dropped_shards=True,
    ),
    read_export=read_documents,
    checks=MongoChecks(),
    has_schemas=False,
    snapshots_partitions_twice=False,
    has_position_per_change=False,
    checks_keys_row_by_row=True,
    missing_row_fix=POST_IMAGES_FIX,
)
