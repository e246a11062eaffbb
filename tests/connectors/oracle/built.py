"""The records that build.py made of scripts.py."""

import json
import lzma
from functools import cache
from pathlib import Path

from tests.support.rig import Record

RECORDS = Path(__file__).parent / "records.json.xz"
SCHEMA_TOPIC = "erp"


@cache
def _all():
    return json.loads(lzma.decompress(RECORDS.read_bytes()))


def records(script, *, schemas=True, schema_topic=True):
    """Without `schemas`, as JsonConverter writes them with schemas.enable=false."""

    def framed(text):
        if text is None or schemas:
            return text and text.encode()
        return text[text.index('},"payload":') + len('},"payload":') : -1].encode()

    return [
        Record(own["topic"], framed(own["key"]), framed(own["value"]), headers=_headers(own))
        for own in _all()[script]
        if schema_topic or own["topic"] != SCHEMA_TOPIC
    ]


def _headers(record):
    return tuple((name, text.encode()) for name, text in record["headers"].items())
