"""`init`."""

from pathlib import Path
from typing import Unpack

from lakefeed.api.arguments import InitKeywords
from lakefeed.setup.init import InitResult, init_config
from lakefeed.setup.options import InitOptions


def init(path: Path, **options: Unpack[InitKeywords]) -> InitResult:
    lake, ddl, glue = options.get("lake"), options.get("ddl"), options.get("glue")
    servers, registry, connect = (
        options.get("bootstrap_servers"),
        options.get("schema_registry"),
        options.get("connect"),
    )
    sections = {
        "lake": lake and _lake_setting(str(lake), path),
        "timezone": options.get("timezone"),
        "kafka": ({"bootstrap.servers": servers} if servers else {}) | dict(options.get("kafka") or {}),
        "schema_registry": registry and {"url": registry},
        "connect": connect and {"url": connect},
        "metastore": options.get("metastore"),
        "catalogs": glue and [{"glue": {"region": glue}}],
    }
    return init_config(
        path,
        InitOptions(
            sections={name: value for name, value in sections.items() if value},
            topics=options.get("topics"),
            exclude=options.get("exclude"),
            source=options.get("source"),
            ddl=_path_setting(Path(ddl), path) if ddl else None,
            shards=options.get("shards"),
        ),
    )


def _lake_setting(lake: str, config: Path) -> str:
    return lake if "://" in lake or "${" in lake else _path_setting(Path(lake), config)


def _path_setting(given: Path, config: Path) -> str:
    """A relative path in an argument starts at the working folder, but one in the config at the config's folder."""
    if given.is_absolute():
        return str(given)
    if config.parent.resolve() == Path.cwd():
        return str(given) if given.parts[:1] == ("~",) else f"./{given}"
    return str(given.expanduser().resolve())
