"""The URL of a source table."""

import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote

from lakefeed.errors import UsageError, keep_secret

_TABLE_URL = re.compile(
    r"[^:/]+://(?:(?P<user>[^:/]*)(?::(?P<password>.*))?@)?"
    r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<host>[^:/@?]+))(?::(?P<port>\d{1,5}))?"
    r"/(?P<database>[^/?]+)/(?P<table>[^/?]+)(?:\?(?P<query>.*))?"
)
_SERVER_URL = re.compile(r"(?P<base>[^:/]+://(.*@)?[^/?@]+)/?(?P<query>\?.*)?")
_DATABASE_URL = re.compile(r"(?P<base>[^:/]+://(.*@)?[^/?@]+/[^/?@]+)/?(?P<query>\?.*)?")
_HIGHEST_PORT = 65535


@dataclass(frozen=True)
class Address:
    """Where a table is. `database`, `schema` and `table` may hold `*`, which stands for any text.

    In a database without schemas, `schema` repeats `database`.
    """

    host: str
    port: int
    database: str
    schema: str
    table: str
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    connect_timeout: int = 10
    query_timeout: int = 600
    options: dict[str, str] = field(default_factory=dict, repr=False)  # the rest of the URL's query, for the driver

    @property
    def server(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def name(self) -> str:
        return f"{self.schema}.{self.table}"

    @property
    def is_pattern(self) -> bool:
        return "*" in self.database + self.name


@dataclass(frozen=True, kw_only=True)
class UrlForm:
    """How one database's URLs are written.

    A table's URL ends in /database/table, or in /database/schema.table if the database has schemas. A base URL, which
    `lakefeed init --source` takes, stops before the two names that a topic gives: at the server, or at the database.
    """

    schemes: tuple[str, ...]  # the usual one first
    default_port: int
    default_schema: str | None = None  # None if the database has no schemas

    @property
    def table_example(self) -> str:
        table = "schema.table" if self.default_schema else "table"
        return f"{self.schemes[0]}://user:password@host/database/{table}"

    @property
    def base_example(self) -> str:
        path = "/database" if self.default_schema else ""
        return f"{self.schemes[0]}://user:password@host{path}"

    def address(self, url: str) -> Address | None:
        """None if the URL is not that of a table. Its passwords are masked in all later messages."""
        parts = _TABLE_URL.fullmatch(url)
        if not parts or int(parts["port"] or 0) > _HIGHEST_PORT:
            return None
        schema, table = parts["database"], parts["table"]
        if self.default_schema:
            schema, table = table.split(".", 1) if "." in table else (self.default_schema, table)
        options = dict(parse_qsl(parts["query"] or "", keep_blank_values=True))
        password = options.pop("password", unquote(parts["password"] or ""))
        keep_secret(password)
        keep_secret(options.get("sslpassword", ""))
        return Address(
            host=parts["ipv6"] or unquote(parts["host"]),
            port=int(parts["port"] or self.default_port),
            database=unquote(parts["database"]),
            schema=unquote(schema),
            table=unquote(table),
            user=unquote(parts["user"] or "") or None,
            password=password or None,
            connect_timeout=_pop_seconds(options, "connect_timeout", Address.connect_timeout),
            query_timeout=_pop_seconds(options, "query_timeout", Address.query_timeout),
            options=options,
        )

    def table_url(self, base_url: str, schema: str, table: str) -> str | None:
        """The URL of a table under a base URL, or None if that is no base URL."""
        pattern, separator = (_DATABASE_URL, ".") if self.default_schema else (_SERVER_URL, "/")
        if not (parts := pattern.fullmatch(base_url)):
            return None
        return f"{parts['base']}/{schema}{separator}{table}{parts['query'] or ''}"


def fits(pattern: str, name: str) -> bool:
    """Whether a name matches a pattern in which only `*` is special."""
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*"), name))


def like(pattern: str) -> str:
    """The SQL LIKE pattern, with ! as its escape, for a name in which only `*` is special."""
    return re.sub("([!%_])", r"!\1", pattern).replace("*", "%")


def _pop_seconds(options: dict[str, str], name: str, default: int) -> int:
    text = options.pop(name, str(default))
    if not re.fullmatch(r"[1-9][0-9]{0,5}", text):
        raise UsageError(f"{name} in a `source` is {text!r}.", "Give it in whole seconds.")
    return int(text)
