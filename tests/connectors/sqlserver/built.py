"""Records that the classes of Debezium's SQL Server connector built. No server was involved; see build.py."""

import json
import lzma
from functools import cache
from pathlib import Path

from tests.support.rig import Record

FILE = Path(__file__).with_name("records.json.xz")
FORMS = ("schemas", "plain", "flattened")  # "plain" is without schemas
SCHEMA_TOPIC, TOPIC = "prod", "prod.shop.dbo.items"


@cache
def _scenarios():
    return json.loads(lzma.decompress(FILE.read_bytes()))


def records(scenario, form="schemas"):
    return [
        Record(topic, key and key.encode(), value and value.encode(), 0, sent_ms, tuple(headers.items()))
        for topic, key, value, sent_ms, headers in _scenarios()[scenario][form]
    ]


def added_note():
    """The schema change that adds a column with the default 'secret'."""
    return [record.value for record in records("added", "plain") if record.topic == SCHEMA_TOPIC][-1]


def of_table(scenario, form="schemas"):
    return [record for record in records(scenario, form) if record.topic != SCHEMA_TOPIC]
