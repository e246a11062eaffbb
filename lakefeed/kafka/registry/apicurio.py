"""Apicurio Registry 2.x and 3.x.

It counts two kinds of id from 1: a global id for each version, and a content id for each distinct text. Most records do
not say which kind they carry, so such an id is looked up as both.
"""

import json
import re
import ssl
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import httpx

from lakefeed.config.registry import Registry
from lakefeed.kafka.registry.base import TIMEOUT_SECONDS, BadAnswer, RegisteredSchema, SchemaId
from lakefeed.kafka.registry.confluent import ConfluentRegistry

_PATHS = {"global": "ids/globalIds", "content": "ids/contentIds", "hash": "ids/contentHashes"}
_CONFLUENTS_API = re.compile(r"/apis/ccompat/.*")
_NO_SUCH_SCHEMA = re.compile(r"(Artifact|Content|Version|Group)NotFoundException")
_WEB_PAGE = re.compile(rb"\s*<(!doctype )?html", re.IGNORECASE)  # such as a proxy's
_JSON_SCHEMA_WORDS = {"$schema", "properties", "oneOf", "anyOf", "$ref", "title"}


class ApicurioRegistry:
    def __init__(self, settings: Registry) -> None:
        url, self._ids = (settings.url or "").rstrip("/"), settings.ids
        self._compatible = ConfluentRegistry(settings) if _CONFLUENTS_API.search(url) else None
        url = _CONFLUENTS_API.sub("/apis/registry/v2", url)  # 3.x serves that one too.
        self._content_ending = "" if url.endswith("/v2") else "/content"
        tls = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            tls.load_cert_chain(settings.cert_file, settings.key_file)
        login = (settings.username, settings.password or "") if settings.username else None
        self._client = httpx.Client(base_url=url, auth=login, verify=tls, timeout=TIMEOUT_SECONDS)

    def schemas(self, id: SchemaId) -> list[RegisteredSchema]:
        if id.kind in _PATHS:
            return self._by_id(id.kind, id.value)
        if id.kind == "guid":
            return self._compatible.schemas(id) if self._compatible else []
        found = []
        for ids in ("content", "global"):
            is_ruled_out = self._ids not in (None, ids)
            # The other kind only shows a wrong setting, and may be the id of an artifact that is closed to this login.
            with suppress(BadAnswer) if is_ruled_out else nullcontext():
                found += [replace(own, ids=ids, is_ruled_out=is_ruled_out) for own in self._taken_as(ids, id)]
        return found

    def _taken_as(self, ids: str, id: SchemaId) -> list[RegisteredSchema]:
        if not (self._compatible and id.kind == "short"):
            return self._by_id(ids, id.value)
        if ids == "content":  # as Confluent's API takes it
            return self._compatible.schemas(id)
        return self._by_id(ids, id.value, may_lack_api=True)

    def _by_id(self, kind: str, value: int | str, *, may_lack_api: bool = False) -> list[RegisteredSchema]:
        path = f"{_PATHS[kind]}/{_segment(value)}"
        answer = self._client.get(path)
        if answer.status_code == httpx.codes.NOT_FOUND and (may_lack_api or _NO_SUCH_SCHEMA.search(answer.text)):
            return []
        text = _text(answer)
        encoding, references = _encoding(text), tuple(self._references(path, {}).items())
        return [RegisteredSchema(encoding, text, references, default_replaces_null=encoding == "AVRO")]

    def _references(self, path: str, found: dict[str, str]) -> dict[str, str]:
        answer = self._client.get(f"{path}/references")
        if answer.status_code == httpx.codes.NOT_FOUND:  # There are none before 2.2.
            return found
        for reference in json.loads(_text(answer)):
            if reference["name"] not in found:
                group, artifact = _segment(reference.get("groupId") or "default"), _segment(reference["artifactId"])
                version = f"groups/{group}/artifacts/{artifact}/versions/{_segment(reference['version'])}"
                found[reference["name"]] = _text(self._client.get(version + self._content_ending))
                self._references(version, found)
        return found


def _segment(value: int | str) -> str:
    return quote(str(value), safe="").replace("..", "%2E%2E")


def _text(answer: httpx.Response) -> str:
    if not answer.is_success:
        raise BadAnswer(f"HTTP {answer.status_code}")
    if not answer.content or _WEB_PAGE.match(answer.content):
        raise BadAnswer("its answer holds no schema")
    return answer.content.decode()


def _encoding(text: str) -> str:
    """By its text, since a content id has no type."""
    try:
        schema: Any = json.loads(text)
    except ValueError:
        return "PROTOBUF"
    if isinstance(schema, dict) and "optional" in schema:
        return "CONNECT"
    return "JSON" if isinstance(schema, dict) and schema.keys() & _JSON_SCHEMA_WORDS else "AVRO"
