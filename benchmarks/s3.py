"""The requests and bytes that a batch and a merge cost on S3, counted in front of Moto."""

import io
import logging
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import unquote

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wsgi import get_input_stream

from benchmarks.stage import Stage
from benchmarks.workload import BATCH, Workload
from tests.servers.base import HOST, OFFLINE

BUCKET = "bench"


@contextmanager
def counted_bucket() -> Iterator[Counter[str]]:
    """An empty bucket on Moto, which the environment points at. Yields the counts of requests and bytes."""
    counts: Counter[str] = Counter()
    moto = DomainDispatcherApplication(create_backend_app)

    def counting(request: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        sent = get_input_stream(request).read()  # a chunked upload states no length
        body = b"".join(moto(request | {"wsgi.input": io.BytesIO(sent)}, respond))
        counts["LIST" if "list-type" in request["QUERY_STRING"] else request["REQUEST_METHOD"]] += 1
        counts.update({"bytes written": len(sent), "bytes read": len(body)})
        if source := request.get("HTTP_X_AMZ_COPY_SOURCE"):
            key = unquote(source).lstrip("/").removeprefix(f"{BUCKET}/")
            counts["bytes copied"] += boto3.client("s3").head_object(Bucket=BUCKET, Key=key)["ContentLength"]
            counts["HEAD"] -= 1
        return [body]

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server(HOST, 0, counting, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        with patch.dict(os.environ, OFFLINE | {"AWS_ENDPOINT_URL": f"http://{HOST}:{server.port}"}):
            boto3.client("s3").create_bucket(Bucket=BUCKET)
            yield counts
    finally:
        server.shutdown()


def traffic(stage: Stage, scale: float) -> dict[str, dict[str, int]]:
    keys, found = int(1e6 * scale), {}
    topic = stage.topic(Workload(BATCH, keys), "json")
    with counted_bucket() as counts:

        def count(title: str, config: str, *command: str) -> None:
            counts.clear()
            stage.run(config, *command)
            found[title] = dict(sorted(counts.items()))

        config = stage.config(stage.fresh("run"), topic, f"s3://{BUCKET}/lake")
        stage.load(config, keys)
        count(f"ingest --drain of {BATCH:,} changes", config, "ingest", "--drain")
        count("ingest --drain of nothing", config, "ingest", "--drain")
        count(f"merge of them into {keys:,} rows", config, "merge")

        config = stage.config(stage.fresh("run"), topic, f"s3://{BUCKET}/live", live=True)
        stage.load(config, keys)
        count(f"ingest --drain of {BATCH:,} changes, with `live: true`", config, "ingest", "--drain")
    return found
