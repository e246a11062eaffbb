"""Unity Catalog's open server. It binds every interface, so it runs in a network namespace, behind a relay."""

from functools import cached_property

import httpx

from . import packages
from .base import HOST, Server, write_properties

# The two halves of the relay meet at a socket file, and each ends with the server.
_RELAY = "setpriv --pdeathsig=KILL socat"
_OUTSIDE = f'{_RELAY} TCP-LISTEN:$0,bind={HOST},reuseaddr,fork,nodelay UNIX-CONNECT:relay & exec "$@"'
_INSIDE = f'$0 link set lo up; {_RELAY} UNIX-LISTEN:relay,unlink-early,fork TCP:{HOST}:8080,nodelay & exec "$@"'


class Unity(Server):
    """It takes tables whose files lie under `local_root`, and wants a token: `token` is its administrator's."""

    def __init__(self, folder, local_root):
        super().__init__(folder)
        self.local_root = local_root
        self.url = f"http://{HOST}:{self.port}"

    @staticmethod
    def install():
        packages.program("socat", "socat")
        return packages.program("ip", "iproute2"), packages.jars("unity")

    @cached_property
    def token(self):
        command = [*self.java("128m", packages.jars("unity")), "io.unitycatalog.server.security.AdminTokenCommand"]
        return packages.run(*command, cwd=self.folder).split()[-1]

    def prepare(self):
        ip, jars = self.install()
        settings = {
            "server.env": "dev",
            "server.authorization": "enable",
            "server.allowed-issuers": f"http://{HOST}",
            "server.audiences": "tests",
            "server.external-local-roots": self.local_root.as_uri(),
        }
        write_properties(self.folder / "etc/conf/server.properties", settings)
        database = {
            "hibernate.connection.driver_class": "org.h2.Driver",
            "hibernate.connection.url": "jdbc:h2:mem:unity;DB_CLOSE_DELAY=-1",
        }
        write_properties(self.folder / "etc/conf/hibernate.properties", database)
        return [
            *("sh", "-c", _OUTSIDE, self.port),
            *("unshare", "--map-root-user", "--net", "sh", "-c", _INSIDE, ip),
            *(*self.java("512m", jars), "io.unitycatalog.server.UnityCatalogServer", "--port", 8080),
        ]

    def ready(self):
        """The relay listens from the start. The server prints its version once it does too."""
        return " v0." in self.log.read_text(errors="replace")

    def client(self):
        """For the administrator's requests."""
        headers = {"Authorization": f"Bearer {self.token}"}
        return httpx.Client(base_url=f"{self.url}/api/2.1/unity-catalog", headers=headers, timeout=60, trust_env=False)
