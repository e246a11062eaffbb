"""To be deleted once its last callers have moved."""

from importlib import import_module
from typing import Any

from lakefeed.debezium.decoding.rewriting import EnvelopeRewriter
from lakefeed.debezium.source_block import SourceBlocks
from lakefeed.kafka.records import Record

__all__ = ["Record", "as_envelope"]


def known() -> Any:
    mysql, postgres = (import_module(f"lakefeed.connectors.{name}.source_block") for name in ("mysql", "postgres"))
    return mysql.MySqlSourceBlock, postgres.PostgresSourceBlock


def as_envelope(body: bytes, key: bytes | None, has_schema: bool, record: Record, primary_key: Any) -> bytes | None:
    return EnvelopeRewriter(SourceBlocks(known()), primary_key).as_envelope(record, key, body, has_schema=has_schema)
