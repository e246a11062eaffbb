"""Flink with Paimon. The job is in flink/, and this process only relays its marks and checks what it left."""

import hashlib
import json
import os
import socket
import subprocess
from pathlib import Path

from benchmarks.measure import timed
from tests.servers import packages

_SOURCES = sorted((Path(__file__).parent / "flink").glob("*.java"))
_OPTIONS = [
    "-Xmx2g",
    "-XX:+UseParallelGC",
    "-XX:+ExitOnOutOfMemoryError",
    "--add-opens=java.base/java.util=ALL-UNNAMED",
    "--add-opens=java.base/java.lang=ALL-UNNAMED",
    "-Duser.timezone=UTC",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
]


def java(folder: Path) -> list[str]:
    """The command that a class's name completes. It gets the jars and compiles the job, unless that is done."""
    jars, program = f"{packages.jars('flink-paimon')}/*", packages.java().resolve()
    version = hashlib.sha256(b"".join(source.read_bytes() for source in _SOURCES)).hexdigest()[:8]
    classes = packages.once(
        f"paimon-job-{version}",
        lambda target: packages.run(program.with_name("javac"), "-proc:none", "-cp", jars, "-d", target, *_SOURCES),
    )
    hosts = folder / "hosts"  # so that no name server is asked
    hosts.unlink(missing_ok=True)
    hosts.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    places = [f"-Djava.io.tmpdir={folder}", f"-Djdk.net.hosts.file={hosts}", "-cp", f"{classes}{os.pathsep}{jars}"]
    return ["setpriv", "--pdeathsig=KILL", str(program), *_OPTIONS, *places]


def load(folder: Path, rows: str, uuid_keys: bool) -> None:
    """Makes the table that `batches` starts from. It is not timed."""
    packages.run(*java(folder), "Orders", folder, uuid_keys, rows)


def backlog(command: list[str], folder: str, address: str, topic: str) -> list[int]:
    _run([*command, "Job", "backlog", folder, address, topic])
    return _digests(folder, "rows")


def batches(
    command: list[str], folder: str, address: str, topic: str, producer: str, ends: list[list[int]]
) -> list[int]:
    _run([*command, "Job", "batches", folder, address, topic, producer, json.dumps(ends)])
    return _digests(folder, "rows", "before", "after")


def _run(command: list[str]) -> None:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as job:
        assert job.stdin and job.stdout
        assert job.stdout.readline() == b"mark\n", "The job did not start."
        with timed():
            job.stdin.write(b"\n")
            assert job.stdout.readline() == b"mark\n", "The job did not finish."
        job.stdin.write(b"\n")
    assert job.returncode == 0, "Paimon's table could not be read."


def _digests(folder: str, *names: str) -> list[int]:
    # Imported late, to count neither in Paimon's start-up nor in its memory.
    import duckdb

    from benchmarks.workload import EVERY_VALUE

    with duckdb.connect() as connection:
        files = (connection.read_parquet(f"{folder}/{name}.parquet") for name in names)
        return [value for rows in files for value in rows.aggregate(EVERY_VALUE).fetchall()[0]]
