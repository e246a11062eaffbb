"""The connection to a replica set. It sends only commands that read, and turns the driver's errors into lakefeed's."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pymongo
from pymongo import MongoClient, ReadPreference, errors, uri_parser
from pymongo.server_description import ServerDescription

from lakefeed.connectors.mongodb.url import MongoAddress
from lakefeed.errors import LakefeedError, Unavailable, UsageError, redact

Client = MongoClient[dict[str, Any]]

_CLOCK_TIMEOUT = 2  # seconds
_BAD_VALUE, _UNAUTHORIZED = 2, 13
_LOGIN_CODES = (18, 334, 8000)  # AuthenticationFailed, MechanismUnavailable, and Atlas's own


class Session:
    def __init__(self, address: MongoAddress) -> None:
        self._address = address
        self._client: Client | None = None
        self._only_member: tuple[str, int | None] | None = None

    @contextmanager
    def client(self) -> Iterator[Client]:
        try:
            if self._client is None:
                self._client = self._connect()
            yield self._client
        except errors.PyMongoError as error:
            raise self._explained(error) from None

    def close(self) -> None:
        if (client := self._client) is not None:
            self._client = None
            client.close()

    def primary(self) -> dict[str, Any]:
        """The primary's answer to `hello`. Raises unless it is that of a replica set."""
        server = self._address.server
        with self.client() as client:
            hello: dict[str, Any] = client.admin.command("hello", codec_options=client.codec_options)
        if hello.get("msg") == "isdbgrid":
            raise sharded(server)
        if "setName" not in hello:
            raise UsageError(
                f"{server} is not a member of a replica set, so it has no oplog and no cluster time.",
                "Point `source` at the replica set that the connector reads.",
            )
        if not hello["isWritablePrimary"]:
            raise Unavailable(
                f"{server} is not the primary of {hello['setName']}.",
                "Take directConnection out of `source`. With readPreference=secondary, a secondary serves the reads.",
            )
        return hello

    def clocks(self) -> dict[str, int]:
        """In milliseconds, by the name of each member that answers and can become the primary."""
        primary = self.primary()
        found = {primary["me"]: int(primary["localTime"])}
        others = set(primary["hosts"]) - found.keys()
        with self.client() as client:
            for address, member in client.topology_description.server_descriptions().items():
                if not (others and member.is_readable and not member.is_writable):
                    continue
                self._only_member = address
                try:
                    with suppress(errors.PyMongoError), pymongo.timeout(_CLOCK_TIMEOUT):
                        hello = client.admin.command(
                            "hello", read_preference=ReadPreference.NEAREST, codec_options=client.codec_options
                        )
                        if hello.get("me") in others:
                            found[hello["me"]] = int(hello["localTime"])
                finally:
                    self._only_member = None
        return found

    def _chosen(self, members: list[ServerDescription]) -> list[ServerDescription]:
        return [member for member in members if self._only_member in (None, member.address)]

    def _connect(self) -> Client:
        address = self._address
        login: dict[str, Any] = {"username": address.user, "password": address.password} if address.user else {}
        try:
            if address.query:  # The client would only warn of a misspelt option, such as the one that asks for TLS.
                uri_parser.split_options(address.query, validate=True, warn=False)
            return MongoClient(
                f"{address.scheme}://{address.hosts}/?{address.query}",
                **login,
                appname="lakefeed",
                server_selector=self._chosen,
                serverSelectionTimeoutMS=1000 * address.connect_timeout,
                connectTimeoutMS=1000 * address.connect_timeout,
                socketTimeoutMS=1000 * (address.query_timeout + address.connect_timeout),
                datetime_conversion="DATETIME_MS",
            )
        except (ValueError, TypeError, OSError) as error:
            raise self._bad_url(error) from None

    def _explained(self, error: errors.PyMongoError) -> LakefeedError:
        server = self._address.server
        if isinstance(error, errors.OperationFailure):  # Its message may quote the command, and so a document's id.
            name = (error.details or {}).get("codeName", f"error {error.code}")
            if error.code in _LOGIN_CODES:
                return UsageError(
                    f"{server} refused the login: {name}.",
                    "Check the user and the password in `source`, and its authSource, which is admin by default.",
                )
            if error.code == _UNAUTHORIZED:
                return UsageError(
                    f"The user in `source` may not read {self._address.name} on {server}.",
                    f"Name a user that has the role `read` on {self._address.database}.",
                )
            if error.code == _BAD_VALUE:
                return UsageError(f"{server} refused a query: {name}.", "Check the filters in the table's `debezium`.")
            cause = name
        elif isinstance(error, errors.ConfigurationError):
            return self._bad_url(error)
        else:
            cause = redact(str(error).partition(", Timeout: ")[0].partition(" (configured timeouts")[0])
        return Unavailable(
            f"Cannot read from {server}: {cause}.",
            "Check that the replica set has a primary and a majority, and the hosts, replicaSet and tls in `source`.",
        )

    def _bad_url(self, error: Exception) -> UsageError:
        return UsageError(
            f"Cannot connect to {self._address.server}: {redact(str(error)).rstrip('.')}.", "Correct the `source`."
        )


@contextmanager
def if_permitted() -> Iterator[None]:
    """For what needs more than the role `read`."""
    try:
        yield
    except errors.OperationFailure as error:
        if error.code not in (_UNAUTHORIZED, *_LOGIN_CODES):
            raise


def sharded(server: str) -> UsageError:
    return UsageError(
        f"{server} belongs to a sharded cluster, where `_id` need not be unique and each shard has a clock of its own.",
        "Take `source` out of the table. Its history can come from the connector's snapshot or from an export.",
    )
