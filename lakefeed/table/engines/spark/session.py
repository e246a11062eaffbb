"""Starts Spark when a merge needs it, and gives the cluster back when no merge has needed it for a while."""

import atexit
import logging
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lakefeed.config import Config
from lakefeed.errors import Unavailable, UsageError, keep_secret
from lakefeed.lake.store import Store

_log = logging.getLogger(__name__)
_IDLE_SECONDS = 60
_LEAST_HEAP_MIB = 1024

_lock = threading.RLock()
_application_started_here: Any = None
_idle_timer: threading.Timer | None = None


@contextmanager
def spark_session(config: Config) -> Iterator[Any]:
    """A session whose settings and views are its own. An application that the caller started is used as it is."""
    global _idle_timer
    with _lock:
        if _idle_timer:
            _idle_timer.cancel()
        try:
            hadoop = Store(config.lake).storage.hadoop_settings
            session = _application(config, hadoop).newSession()
            _require_encryption(session, hadoop)
            yield session
        finally:
            _idle_timer = threading.Timer(_IDLE_SECONDS, stop)
            _idle_timer.daemon = True
            _idle_timer.start()


@atexit.register
def stop() -> None:
    global _application_started_here
    with _lock:
        if _application_started_here:
            with suppress(Exception):  # the JVM may be gone
                _application_started_here.stop()
            _application_started_here = None


def _require_encryption(session: Any, hadoop: dict[str, str]) -> None:
    """An application that was already running keeps its own settings, and would write without the lake's key."""
    for name, value in hadoop.items():
        if ".encryption." in name and session.sparkContext._jsc.hadoopConfiguration().get(name) != value:
            raise UsageError(
                "Spark would not encrypt the lake's files as the AWS_ variables ask.",
                f"Start its application with spark.hadoop.{name}={value}.",
            )


def _application(config: Config, hadoop: dict[str, str]) -> Any:
    global _application_started_here
    try:
        from pyspark import SparkContext  # noqa: PLC0415 (needs the `spark` extra)
        from pyspark.sql import SparkSession  # noqa: PLC0415 (needs the `spark` extra)
    except ImportError:
        raise UsageError("The Spark engine needs PySpark.", "Install it: pip install 'lakefeed[spark]'.") from None
    if SparkContext._active_spark_context and _is_alive(SparkContext):
        return SparkSession.builder.getOrCreate()
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    if not (submitted or os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise UsageError("The Spark engine needs Java 17 or later.", "Install it, or set JAVA_HOME.")
    for name, value in config.spark.conf.items():
        if any(word in name.lower() for word in ("secret", "password", "token", "account.key", "private.key")):
            keep_secret(value)
    handler = signal.getsignal(signal.SIGINT)
    try:
        settings = {"spark.app.name": "lakefeed"} | {
            f"spark.hadoop.{name}": value for name, value in hadoop.items() if not submitted or ".encryption." in name
        }
        settings |= ({} if submitted else _defaults(config)) | config.spark.conf
        _application_started_here = SparkSession.builder.config(map=settings).getOrCreate()
    except Exception as error:
        cause = str(getattr(error, "java_exception", error)).splitlines()[0][:300]
        raise Unavailable(f"Spark did not start: {cause}.", "Check `spark.master` and `spark.conf`.") from None
    finally:
        if signal.getsignal(signal.SIGINT) is not handler:  # PySpark takes it over
            signal.signal(signal.SIGINT, handler)
    return _application_started_here


def _is_alive(context: Any) -> bool:
    """If not, PySpark is made to forget the application, which it would otherwise hand out for ever."""
    global _application_started_here
    from pyspark.sql import SparkSession  # noqa: PLC0415 (needs the `spark` extra)

    try:
        if not context._active_spark_context._jsc.sc().isStopped():
            return True
        SparkSession.builder.getOrCreate().stop()
    except Exception:
        _log.debug("Spark's JVM is gone", exc_info=True)
        context._active_spark_context = context._gateway = context._jvm = None
        SparkSession._instantiatedSession = SparkSession._activeSession = None
    _application_started_here = None
    return False


def _defaults(config: Config) -> dict[str, str]:
    master = config.spark.master or config.spark.conf.get("spark.master")
    # An installation of Spark may name a cluster in its own defaults.
    local = master.startswith("local") if master else not {"SPARK_HOME", "SPARK_CONF_DIR"} & os.environ.keys()
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.memory": f"{max(config.merge.memory >> 20, _LEAST_HEAP_MIB)}m",
        # Only Spark's warnings say why a cluster gives no executors. Here, they would only repeat an error.
        "spark.log.level": "OFF" if local and not _log.isEnabledFor(logging.DEBUG) else "WARN",
    }
    if master:
        settings["spark.master"] = master
    if local:
        settings |= {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
        settings |= {"spark.local.dir": str(config.merge.temp_dir)} if config.merge.temp_dir else {}
    return settings
