"""The URL of a source table."""

import re
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import parse_qsl, unquote

from lakefeed.errors import UsageError, keep_secret

Dialect = Literal["mysql", "postgres"]

_URL = re.compile(
    r"(?P<scheme>mysql|mariadb|postgres|postgresql)://(?:(?P<user>[^:/]*)(?::(?P<password>.*))?@)?"
    r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<host>[^:/@?]+))(?::(?P<port>\d{1,5}))?"
    r"/(?P<database>[^/?]+)/(?P<table>[^/?]+)(?:\?(?P<query>.*))?"
)


@dataclass(frozen=True)
class Address:
    """`database`, `schema` and `table` may hold `*`. In MySQL the schema is the database."""

    dialect: Dialect
    host: str
    port: int
    database: str
    schema: str
    table: str
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    connect_timeout: int = 10
    query_timeout: int = 600
    options: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def server(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def name(self) -> str:
        return f"{self.schema}.{self.table}"


def parse_address(url: str) -> Address:
    parts = _URL.fullmatch(url)
    if not parts or int(parts["port"] or 0) > 65535:
        raise UsageError(
            "A `source` is not the URL of a table.",
            "Write mysql://user:password@host/database/table or postgresql://user:password@host/database/schema.table.",
        )
    dialect: Dialect = "postgres" if parts["scheme"].startswith("postgres") else "mysql"
    schema, table = parts["database"], parts["table"]
    if dialect == "postgres":
        schema, table = table.split(".", 1) if "." in table else ("public", table)
    options = dict(parse_qsl(parts["query"] or "", keep_blank_values=True))
    password = options.pop("password", unquote(parts["password"] or ""))
    keep_secret(password)
    keep_secret(options.get("sslpassword", ""))
    return Address(
        dialect,
        host=parts["ipv6"] or unquote(parts["host"]),
        port=int(parts["port"] or (3306 if dialect == "mysql" else 5432)),
        database=unquote(parts["database"]),
        schema=unquote(schema),
        table=unquote(table),
        user=unquote(parts["user"] or "") or None,
        password=password or None,
        connect_timeout=_seconds(options, "connect_timeout", Address.connect_timeout),
        query_timeout=_seconds(options, "query_timeout", Address.query_timeout),
        options=options,
    )


def like(pattern: str) -> str:
    """The LIKE pattern, with ! as its escape, in which only `*` is special."""
    return re.sub("([!%_])", r"!\1", pattern).replace("*", "%")


def _seconds(options: dict[str, str], name: str, default: int) -> int:
    text = options.pop(name, str(default))
    if not re.fullmatch(r"[1-9][0-9]{0,5}", text):
        raise UsageError(f"{name} in a `source` is {text!r}.", "Give it in whole seconds.")
    return int(text)
