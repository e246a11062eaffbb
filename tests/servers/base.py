"""What all the servers share: a process, its ports and its log."""

import atexit
import os
import random
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from . import packages

HOST = "127.0.0.1"
TIMEOUT = 240  # Generous: a busy machine is many times slower than an idle one.

# Keeps every library from looking for credentials or an address elsewhere.
OFFLINE = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_REGION": "us-east-1",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "SPARK_LOCAL_IP": HOST,
}

# Linux sends the parent-death signal when the parent *thread* ends, so one lasting thread starts all servers.
_parent = ThreadPoolExecutor(1)
_given_ports = set()


def free_port():
    """A port below the ephemeral range, so that no client socket takes it while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)  # Tests may seed the global generator.
        if port not in _given_ports:
            with socket.socket() as probe, suppress(OSError):
                probe.bind((HOST, port))
                _given_ports.add(port)
                return port


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def write_properties(path, properties):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
    return path


class Server:
    """One process with its files in `folder`. Data and ports outlast `stop`, `kill` and `restart`."""

    stop_signal = signal.SIGTERM
    user = None  # Who runs the process, if not the caller.

    def __init__(self, folder):
        self.folder = Path(folder).absolute()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / f"{type(self).__name__.lower()}.log"
        self.port = free_port()
        self.process = None

    @staticmethod
    def install():
        """Get the software, unless it is there."""

    def prepare(self):
        """Write the server's files and return its command. Runs before every start."""
        raise NotImplementedError

    def ready(self):
        return listening(self.port)

    def start(self):
        if self.running:
            return self
        atexit.register(self.close)
        try:
            # The kernel ends the server even if the tests are killed outright.
            command = ["setpriv", "--pdeathsig=KILL", *self.as_user(), *map(str, self.prepare())]
            with self.log.open("ab") as log:
                self.process = _parent.submit(
                    subprocess.Popen,
                    command,
                    cwd=self.folder,
                    env=os.environ | OFFLINE,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                ).result()
            self.wait(self.ready, "start")
        except BaseException:
            self.close()
            raise
        return self

    def stop(self):
        """Shut down cleanly."""
        if self.running:
            self.process.send_signal(self.stop_signal)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(60)
            self.kill()

    def kill(self):
        """Crash: the server has no chance to save anything."""
        if self.running:
            children = psutil.Process(self.process.pid).children(recursive=True)
            self.process.kill()
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            self.process.wait()
            psutil.wait_procs(children, timeout=10)

    def restart(self):
        self.stop()
        return self.start()

    def close(self):
        """End the server for good."""
        self.kill()
        atexit.unregister(self.close)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def wait(self, condition, what, timeout=TIMEOUT):
        """Return the first true value of `condition()`. Fails with the log's end if the server dies or time is up."""
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            if not self.running or time.monotonic() > deadline:
                why = f"{timeout} s passed" if self.running else "it is not running"
                tail = self.log.read_text(errors="replace")[-6000:]
                raise RuntimeError(f"{type(self).__name__} did not {what}: {why}. The end of {self.log}:\n{tail}")
            time.sleep(0.1)
        return value

    def as_user(self):
        """The options that make setpriv switch to `user`."""
        return [f"--reuid={self.user}", f"--regid={self.user}", "--clear-groups"] if self.user else []

    def java(self, heap, *jar_folders):
        """The start of a command for a small JVM that starts fast and asks no name server."""
        hosts = self.folder / "hosts"
        hosts.write_text(f"{HOST} localhost {socket.gethostname()}\n")
        return [
            packages.java(),
            f"-Xmx{heap}",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-XX:-UsePerfData",
            "-XX:+ExitOnOutOfMemoryError",
            "-Duser.timezone=UTC",
            "-Dfile.encoding=UTF-8",
            "-Djava.net.preferIPv4Stack=true",
            f"-Djava.io.tmpdir={self.folder}",
            f"-Djdk.net.hosts.file={hosts}",
            "-cp",
            ":".join(f"{folder}/*" for folder in jar_folders),
        ]
