"""The requests that Databricks and the open server both answer, and the cause and fix of each refusal."""

import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import httpx

from lakefeed import retry
from lakefeed.catalogs.unity.columns import Json
from lakefeed.config.catalogs import Unity
from lakefeed.errors import Conflict, LakefeedError, Unavailable, redact

_API = "/api/2.1/unity-catalog"
_TIMEOUT = httpx.Timeout(60, connect=10)
_LONGEST_WAIT_SECONDS = 10  # whatever a busy server asks for
_BUSY = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
_CHECK_URL = "Check `unity.url`, and that the server runs."
_FIXES: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "Set `unity.token` to a token of this server that has not expired.",
    HTTPStatus.FORBIDDEN: "Check that `unity.token` has not expired, and grant its owner the privileges that "
    "docs/catalogs.md lists.",
    HTTPStatus.TOO_MANY_REQUESTS: "Its rate limit is used up. Try again later, or raise `ingest.interval`.",
}
_ONE_TABLE_FOR_A_FOLDER = "An external location must cover the lake, and no other table or volume may name that folder."


class Refused(LakefeedError):
    """The server answered, and would answer the same again."""


class Forbidden(Refused):
    pass


class NotFound(Refused):
    pass


@contextmanager
def open_unity(settings: Unity) -> Iterator["UnityClient"]:
    headers = {"User-Agent": "lakefeed"} | ({"Authorization": f"Bearer {settings.token}"} if settings.token else {})
    with httpx.Client(headers=headers, timeout=_TIMEOUT, verify=_system_authorities()) as http:
        yield UnityClient(http, settings)


@cache
def _system_authorities() -> ssl.SSLContext:
    """Loading them takes longer than a sync's requests."""
    return ssl.create_default_context()


class UnityClient:
    """Works in one catalog. Its errors leave out httpx's own, which hold the request and so the token."""

    def __init__(self, http: httpx.Client, settings: Unity) -> None:
        self._http, self._url, self._catalog = http, settings.url.removesuffix(_API), settings.catalog

    def full_name(self, *names: str) -> str:
        return ".".join([self._catalog, *names])

    def require_catalog(self) -> None:
        try:
            self._request(f"read the catalog {self._catalog}", "GET", _path("catalogs", self._catalog))
        except NotFound as error:
            raise LakefeedError(error.cause, "Create that catalog, or check `unity.catalog` and `unity.url`.") from None

    def schemas(self) -> list[str]:
        """A page may be empty and still not be the last."""
        self.require_catalog()
        names: list[str] = []
        query = {"catalog_name": self._catalog, "max_results": 0}  # 0 leaves the size of a page to the server
        while True:
            page = self._request(f"list the schemas of {self._catalog}", "GET", "schemas", params=query)
            names += [schema["name"] for schema in page.get("schemas") or []]
            if not page.get("next_page_token"):
                return names
            query["page_token"] = page["next_page_token"]

    def table(self, schema: str, name: str) -> Json | None:
        """The entry, whoever made it."""
        full_name = self.full_name(schema, name)
        try:
            return self._request(f"read {full_name}", "GET", _path("tables", full_name))
        except NotFound:
            return None

    def create(self, schema: str, name: str, location: str, columns: list[Json], properties: dict[str, str]) -> None:
        """Also creates the schema. Raises Conflict if the name has been taken meanwhile."""
        if not self._has_schema(schema):
            self._create_schema(schema)
        entry = {
            "catalog_name": self._catalog,
            "schema_name": schema,
            "name": name,
            "table_type": "EXTERNAL",
            "data_source_format": "DELTA",
            "storage_location": location,
            "columns": columns,
            "properties": properties,
        }
        try:
            self._request(f"create {self.full_name(schema, name)} at {location}", "POST", "tables", json=entry)
        except Refused as error:  # The loser of a race gets a 400, a 403 or a 409, depending on the server.
            if self.table(schema, name):
                raise Conflict(f"Another process created {name} at the same time.", "Try again.") from None
            raise LakefeedError(error.cause, f"{error.fix} {_ONE_TABLE_FOR_A_FOLDER}".strip()) from None

    def etag(self, schema: str, name: str) -> str:
        """Changes with each change of the entry. This and `set_columns` need a server with Unity's Delta API."""
        action = f"open {self.full_name(schema, name)} through the Delta API"
        return str(self._request(action, "GET", self._delta_path(schema, name))["metadata"]["etag"])

    def set_columns(self, stored: Json, etag: str, columns: Json) -> None:
        """In one step. Raises Conflict if the entry has been changed or replaced."""
        schema, name = stored["schema_name"], stored["name"]
        update = {
            "requirements": [
                {"type": "assert-table-uuid", "uuid": stored["table_id"]},
                {"type": "assert-etag", "etag": etag},
            ],
            "updates": [{"action": "set-columns", "columns": columns}],
        }
        try:
            self._request(f"alter {self.full_name(schema, name)}", "POST", self._delta_path(schema, name), json=update)
        except Refused:
            if self.etag(schema, name) != etag:
                raise Conflict(f"Another process changed {name} at the same time.", "Try again.") from None
            raise

    def delete(self, schema: str, name: str) -> None:
        """The files of an external table stay."""
        full_name = self.full_name(schema, name)
        try:
            self._answer(f"drop {full_name}", "DELETE", _path("tables", full_name))
        except NotFound:
            return

    def _has_schema(self, schema: str) -> bool:
        try:
            self._request(f"read the schema {self.full_name(schema)}", "GET", _path("schemas", self.full_name(schema)))
        except NotFound:
            return False
        return True

    def _create_schema(self, schema: str) -> None:
        self.require_catalog()
        action = f"create the missing schema {self.full_name(schema)}"
        try:
            self._request(action, "POST", "schemas", json={"catalog_name": self._catalog, "name": schema})
        except Refused as error:
            if not self._has_schema(schema):
                fix = "Create it, grant CREATE SCHEMA on the catalog, or give the table another `database`."
                raise LakefeedError(error.cause, fix) from None

    def _delta_path(self, schema: str, name: str) -> str:
        return _path("delta", "v1", "catalogs", self._catalog, "schemas", schema, "tables", name)

    def _request(self, action: str, method: str, path: str, **options: Any) -> Json:
        if (body := _json_of(self._answer(action, method, path, **options))) is None:
            raise Unavailable(f"The server at {self._url} does not answer as Unity Catalog does.", _CHECK_URL)
        return body

    def _answer(self, action: str, method: str, path: str, **options: Any) -> httpx.Response:
        """Repeats only what a busy server turned away. An outage is left to the next sync."""
        backoff = retry.Backoff(retry.CATALOG_REQUEST)
        while True:
            try:
                answer = self._http.request(method, f"{self._url}{_API}/{path}", **options)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                cause = f"Unity Catalog at {self._url} cannot be reached: {type(error).__name__}: {error}."
                raise Unavailable(cause, _CHECK_URL) from None
            if answer.is_success:
                return answer
            if answer.status_code not in _BUSY or (pause := backoff.next_pause()) is None:
                raise _failure(f"Unity Catalog at {self._url} did not {action}", answer)
            asked = answer.headers.get("Retry-After", "")
            time.sleep(min(int(asked), _LONGEST_WAIT_SECONDS) if asked.isdecimal() else pause)


def _path(*parts: str) -> str:
    return "/".join(quote(part, safe="") for part in parts)


def _json_of(answer: httpx.Response) -> Json | None:
    try:
        body = answer.json()
    except ValueError:
        return None
    return body if isinstance(body, dict) else None


def _failure(what: str, answer: httpx.Response) -> LakefeedError:
    status, body = answer.status_code, _json_of(answer) or {}
    details = body["error"] if isinstance(body.get("error"), dict) else body  # the Delta API nests them
    message = " ".join(redact(str(details.get("message") or answer.reason_phrase)).split())[:400].rstrip(".")
    cause = f"{what}: HTTP {status}, {message}."
    if status in _BUSY or answer.is_server_error:
        return Unavailable(cause, _FIXES.get(status, "Check the server, and try again."))
    if status == HTTPStatus.UNAUTHORIZED or answer.is_redirect:  # No other request would fare better.
        return LakefeedError(cause, _FIXES.get(status, _CHECK_URL))
    kinds: dict[int, type[Refused]] = {HTTPStatus.FORBIDDEN: Forbidden, HTTPStatus.NOT_FOUND: NotFound}
    return kinds.get(status, Refused)(cause, _FIXES.get(status, ""))
