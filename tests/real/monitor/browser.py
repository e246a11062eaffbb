"""Headless Chromium, kept off every address but loopback."""

import subprocess
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

from tests.servers import packages

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--disable-default-apps",
    "--disable-extensions",
    "--no-first-run",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Browser:
    def __init__(self, folder):
        program, profile = packages.program("chromium", "chromium"), folder / "chromium"
        # Its sandbox does not start as root, nor in most containers.
        self._command = [program, "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", *_OFFLINE]
        self._command += [f"--user-data-dir={profile}", "--enable-logging=stderr"]

    def open(self, url):
        """The document as Chromium built it, and what the page wrote to the console."""
        done = self._run("--dump-dom", url)
        parser = _Tree()
        parser.feed(done.stdout)
        return parser.builder.close(), [line for line in done.stderr.splitlines() if ":CONSOLE" in line]

    def photograph(self, url, path, size="1200,1460"):
        self._run(
            f"--screenshot={path}", f"--window-size={size}", "--force-device-scale-factor=1.5", "--hide-scrollbars", url
        )

    def _run(self, *arguments):
        return subprocess.run([*self._command, *arguments], capture_output=True, text=True, timeout=240, check=True)


class _Tree(HTMLParser):
    def __init__(self):
        super().__init__()
        self.builder = TreeBuilder()

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, dict(attributes))
        if tag in ("meta", "link", "img"):
            self.builder.end(tag)

    def handle_endtag(self, tag):
        self.builder.end(tag)

    def handle_data(self, data):
        self.builder.data(data)
