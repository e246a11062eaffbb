"""A program that embeds lakefeed, and prints which of its process-wide settings that changed.

Like many scripts it has no `if __name__` guard, so lakefeed must not run it again in a worker process.
"""

import csv
import decimal
import gc
import json
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import prometheus_client
import pyarrow as pa


def settings():
    loggers = {name: logging.getLogger(name) for name in ("", "cassandra", "thrift", "lakefeed", "lakefeed.kafka")}
    return {
        "signals": {number: signal.getsignal(number) for number in signal.valid_signals()},
        "log levels": {name: (logger.level, logger.propagate) for name, logger in loggers.items()},
        "log handlers": list(logging.getLogger().handlers),
        "environment": dict(os.environ),
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "interpreter": (sys.getswitchinterval(), sys.getrecursionlimit(), sys.get_int_max_str_digits()),
        "hooks": (sys.excepthook, threading.excepthook, sys.stdout, sys.stderr),
        "working folder": Path.cwd(),
        "arrow": (pa.default_memory_pool().backend_name, pa.cpu_count(), pa.io_thread_count()),
        "prometheus": sorted(family.name for family in prometheus_client.REGISTRY.collect()),
        "warnings": [entry for entry in warnings.filters if not is_for_a_library(entry[2])],
        "csv": csv.field_size_limit(),
        "decimal": decimal.getcontext().prec,
        "sockets": socket.getdefaulttimeout(),
        "start method": multiprocessing.get_start_method(allow_none=True),
    }


def is_for_a_library(category):
    """Some libraries, as they are imported, add a filter for a warning class of their own."""
    return category.__module__.partition(".")[0] not in ("builtins", "lakefeed")


def use_lakefeed():
    import lakefeed

    for name in lakefeed.__all__:
        getattr(lakefeed, name)
    pipeline, stopped = lakefeed.open(sys.argv[1]), threading.Event()
    stopped.set()
    pipeline.ingest(drain=True, listen="0")
    pipeline.merge()
    pipeline.compact()
    pipeline.check(strict=False)
    pipeline.monitor(once=True, strict=False)  # which logs a warning
    pipeline.status()
    pipeline.run(stop=stopped)
    return pipeline.query("SELECT count(*) AS n FROM items").read_all()["n"][0].as_py()


before = settings()
if sys.argv[2] == "main":
    rows = use_lakefeed()
else:
    with ThreadPoolExecutor(1) as pool:
        rows = pool.submit(use_lakefeed).result()
changed = {name: [repr(before[name]), repr(value)] for name, value in settings().items() if value != before[name]}
print(json.dumps({"rows": rows, "changed": changed}))
