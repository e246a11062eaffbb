"""Settings of the entries under `catalogs`."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from lakefeed.config.values import Section
from lakefeed.errors import keep_secret

_ICEBERG_SUFFIX = "lakefeed.suffix"
_ICEBERG_SECRET = re.compile(r"credential$|^header\.|[-._]key(-id)?$|connection-string", re.IGNORECASE)
_ICEBERG_SECTIONS = ("auth", "ssl")  # PyIceberg takes these as mappings, and all else by dotted names


class Glue(Section):
    region: str | None = None  # default: that of the environment or the profile
    catalog_id: str | None = None  # default: the caller's own account
    endpoint_url: str | None = None

    @field_validator("region")
    @classmethod
    def _named_like_a_region(cls, region: str | None) -> str | None:
        if region and not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", region):
            raise ValueError("give an AWS region, such as eu-west-1")
        return region or None

    @field_validator("endpoint_url")
    @classmethod
    def _web_address(cls, url: str | None) -> str | None:
        if url and not re.match(r"https?://[^/]", url):
            raise ValueError("write it as https://host")
        return url or None


class Unity(Section):
    url: str  # of the server or the workspace
    catalog: str = Field(min_length=1)
    token: str | None = Field(None, repr=False)

    @field_validator("url")
    @classmethod
    def _of_a_server(cls, url: str) -> str:
        if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
            raise ValueError("write it as https://HOST or http://HOST:PORT")
        return url.rstrip("/")

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: str | None) -> str | None:
        """A token that was read from a file often ends in a line break."""
        token = (token or "").strip()
        if not re.fullmatch(r"[!-~]*", token):
            raise ValueError("give the token alone, without `Bearer`, spaces or letters outside ASCII")
        keep_secret(token)
        return token or None


def _as_pyiceberg_takes_them(given: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Also registers the secrets whose names are Iceberg's own."""
    properties: dict[str, Any] = {}
    for key, value in given.items():
        name = f"{prefix}{key}"
        if isinstance(value, dict):
            properties |= {name: value} if name in _ICEBERG_SECTIONS else _as_pyiceberg_takes_them(value, f"{name}.")
        elif isinstance(value, list):
            raise ValueError(f"give `{name}` one value, not a list")
        elif value is not None:
            properties[name] = text = str(value).lower() if isinstance(value, bool) else str(value)
            if _ICEBERG_SECRET.search(name) and "delegation" not in name.lower():
                for secret in (text, re.split("[: ]", text, maxsplit=1)[-1]):  # as in "id:secret" and "Bearer token"
                    keep_secret(secret)
    return properties


IcebergProperties = Annotated[dict[str, Any], AfterValidator(_as_pyiceberg_takes_them)]


class CatalogSettings(Section):
    """One of the keys is set."""

    glue: Glue | None = None
    unity: Unity | None = None
    iceberg: IcebergProperties | None = Field(None, repr=False)  # as PyIceberg's `load_catalog` takes them

    @model_validator(mode="before")
    @classmethod
    def _without_settings(cls, given: Any) -> Any:
        """`- glue` and `- glue:` both stand for `- glue: {}`."""
        entry = {given: None} if isinstance(given, str) and given in cls.model_fields else given
        if not isinstance(entry, dict):
            raise ValueError("write an entry as its kind and its settings, such as `- glue: {region: eu-west-1}`")
        bare = [kind for kind in cls.model_fields if kind in entry and entry[kind] is None]
        if bare and entry.keys() - cls.model_fields.keys():
            raise ValueError(f"indent the settings further, so that they stand under `{bare[0]}`")
        return {bare[0]: {}} if bare and len(entry) == 1 else entry

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in type(self).model_fields) != 1:
            raise ValueError("give each entry one of `glue`, `unity` and `iceberg`, with its settings under it")
        return self


def _a_list(given: Any) -> Any:
    if isinstance(given, dict | str):
        raise ValueError("must be a list, so start each catalog with a dash: `- glue: {region: eu-west-1}`")
    return given


def _each_once(catalogs: list[CatalogSettings]) -> list[CatalogSettings]:
    if any(catalogs.count(catalog) > 1 for catalog in catalogs):
        raise ValueError("has the same catalog twice. Remove one")
    return catalogs


CatalogList = Annotated[list[CatalogSettings], BeforeValidator(_a_list), AfterValidator(_each_once)]


def require_distinct_names(catalogs: list[CatalogSettings], metastore: str | None) -> None:
    """An Iceberg catalog may keep its tables in Glue or in a metastore, where the Hive tables have the same names.

    In Unity, their folders would collide.
    """
    unity_urls = tuple(f"{catalog.unity.url}/" for catalog in catalogs if catalog.unity)
    for iceberg in (catalog.iceberg for catalog in catalogs):
        if iceberg and iceberg.get("uri", "").startswith(unity_urls):
            raise ValueError(
                "`iceberg` and `unity` name one server, and Unity allows no table inside another's folder. Remove one"
            )
        if not iceberg or iceberg.get(_ICEBERG_SUFFIX):
            continue
        in_glue = iceberg.get("type", "").lower() == "glue" and any(
            catalog.glue and _may_be_in(catalog.glue, iceberg) for catalog in catalogs
        )
        if in_glue or _servers(metastore or "") & _servers(iceberg.get("uri", "")):
            raise ValueError(
                f"`iceberg` and `{'glue' if in_glue else 'metastore'}` would give their tables the same names in one "
                f"catalog. Add `{_ICEBERG_SUFFIX}: _iceberg` under `iceberg`"
            )


def _may_be_in(glue: Glue, iceberg: dict[str, str]) -> bool:
    """Only settings that both spell out can show that they mean different catalogs."""
    region = iceberg.get("glue.region") or iceberg.get("client.region")
    pairs = [(glue.region, region), (glue.catalog_id, iceberg.get("glue.id"))]
    return not any(ours and theirs and ours != theirs for ours, theirs in pairs)


def _servers(uris: str) -> set[str]:
    return {uri.strip().rstrip("/").removesuffix(":9083") for uri in uris.split(",") if uri}
