"""Streams that Debezium 3.6.1 wrote from MongoDB 8.3, and the documents that the collections held at the end.

All streams show the same writes, which are in capture.py. A stream's topics are `<stream>.shop.<collection>`.
"""

import base64
import gzip
import json
from pathlib import Path

FOLDER = Path(__file__).parent


def settings(stream):
    return json.loads((FOLDER / "settings.json").read_text())[stream]


def records(stream, collection=None):
    """Each has topic, partition, offset, timestamp, headers (pairs), key and value (texts or None)."""
    found = [json.loads(line) for line in gzip.decompress((FOLDER / f"{stream}.jsonl.gz").read_bytes()).splitlines()]
    return [record for record in found if collection is None or record["topic"] == f"{stream}.shop.{collection}"]


def final_documents(collection):
    """The BSON of each document, as the server returned it."""
    collections = json.loads(gzip.decompress((FOLDER / "final.json.gz").read_bytes()))
    return [base64.b64decode(document) for document in collections[collection]]
